"""The exception classes."""


class BidarenaError(ValueError):
    """An argument, file or component that the user supplied is invalid.

    The message names the cause. The command line prints it and exits with status 2.
    """


class AgentError(BidarenaError):
    """An agent raised an exception, returned invalid bids or failed a conformance check."""


class AgentCallError(AgentError):
    """One call of an agent raised an exception or returned invalid bids.

    Args:
        agent: The agent's display name.
        seats: The distinct seats that the call or the invalid bid was for.
        tick: The tick of the call.
        problem: What the agent did, as a sentence without its subject.
    """

    def __init__(self, agent: str, seats: list[int], tick: int, problem: str) -> None:
        super().__init__(agent, seats, tick, problem)
        self.agent, self.seats, self.tick, self.problem = agent, seats, tick, problem

    def __str__(self) -> str:
        seat_list = ", ".join(map(str, self.seats[:4])) + (", ..." if len(self.seats) > 4 else "")
        noun = "seats" if len(self.seats) > 1 else "seat"
        return f"Agent {self.agent!r} in {noun} {seat_list} at tick {self.tick} {self.problem}"


class MechanismError(BidarenaError):
    """A mechanism raised an exception, returned an invalid allocation or failed a check."""


class UserCodeError(BidarenaError):
    """A user's Python file or constructor raised an exception while it was being loaded."""
