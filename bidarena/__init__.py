"""A fast simulator of online ad auctions that runs any bidding agent under any mechanism."""

import gymnasium
import lazy_loader

__version__ = "0.3.0.dev0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that `import bidarena`
# and `--help` do not wait for numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register(
    "bidarena/Bidding-v0",
    entry_point="bidarena.envs.gymnasium_env:BiddingEnv",
    vector_entry_point="bidarena.envs.vector_env:BiddingVectorEnv",
)
gymnasium.register(
    "bidarena/Replay-v0",
    entry_point="bidarena.envs.replay_env:ReplayEnv",
    vector_entry_point="bidarena.envs.replay_env:ReplayVectorEnv",
)
