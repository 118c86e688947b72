"""One training step: the losses, one backward pass, and an optimizer on a cosine schedule."""

import math
from collections.abc import Hashable
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from bidarena.learning.cuda_graphs import CudaGraphFunction
from bidarena.learning.learner import Losses, Trainable


class FusedAdamW:
    """AdamW on parameters that become views of one flat tensor, so an update is one kernel.

    This uses torch's functional API, because `torch.optim.AdamW` takes a second to import and
    adds overhead to small steps.
    """

    def __init__(self, parameters: list[Tensor], rate_factor: float) -> None:
        self.parameters, self._rate_factor = parameters, rate_factor
        self._flat = torch.nn.utils.parameters_to_vector(parameters).detach()
        torch.nn.utils.vector_to_parameters(self._flat, parameters)
        self.buffers = (*map(torch.zeros_like, [self._flat] * 2), self._flat.new_zeros(()))

    def apply_gradient(self, gradient: Tensor, rate: float | Tensor, decay: float) -> None:
        """Update the parameters from a flat `gradient`, with a learning rate and a weight decay."""
        first_moment, second_moment, step_count = self.buffers
        adamw(
            [self._flat], [gradient], [first_moment], [second_moment], [], [step_count], fused=True,
            amsgrad=False, beta1=0.9, beta2=0.999, lr=rate * self._rate_factor, weight_decay=decay,
            eps=1e-8, maximize=False,
        )  # fmt: skip


class Muon:
    """Muon (Jordan et al. 2024): Nesterov momentum, approximately orthogonalized."""

    def __init__(self, matrix: Tensor, rate_factor: float) -> None:
        self.parameters, self.buffers = [matrix], (torch.zeros_like(matrix),)
        self._rate_factor = rate_factor * max(matrix.shape[0] / matrix.shape[1], 1) ** 0.5

    def apply_gradient(self, gradient: Tensor, rate: float | Tensor, decay: float) -> None:
        """Update the matrix from a flat `gradient`, with a learning rate and a weight decay."""
        (matrix,), (momentum,) = self.parameters, self.buffers
        gradient = gradient.view_as(matrix)
        update = gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9)
        update /= update.norm() + 1e-12
        for _ in range(5):  # Newton-Schulz iterations move the singular values toward 1.
            gram = update @ update.T
            update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
        matrix -= rate * (self._rate_factor * update + decay * matrix)


class TrainStep:
    """A callable that runs one gradient update of `learner`, which is moved to `device`.

    Each child module has one optimizer, so a step's losses must depend on either all or none of
    a child's trainable parameters.
    """

    def __init__(self, learner: Trainable, device: torch.device) -> None:
        learner.to_device(device)
        self._learner, self._device = learner, device
        child_parameters: dict[str, list[Tensor]] = {}
        self._optimizers: dict[str, FusedAdamW | Muon] = {}
        for name, parameter in learner.named_parameters():
            if parameter.requires_grad and (factor := learner.get_muon_factor(name)):
                self._optimizers[name] = Muon(parameter, factor)
            elif parameter.requires_grad:
                child_parameters.setdefault(name.partition(".")[0], []).append(parameter)
        for name, parameters in child_parameters.items():
            self._optimizers[name] = FusedAdamW(parameters, learner.get_rate_factor(name))
        self._parameters = [p for group in self._optimizers.values() for p in group.parameters]
        self._graphs: dict[Hashable, CudaGraphFunction[Losses]] = {}
        self._device_rate = torch.zeros((), device=device)

    def __call__(self, step: int) -> Losses:
        self._learner.before_step(step)
        if self._device.type != "cuda" or (key := self._learner.get_graph_key(step)) is None:
            return self._run_update(step, self._compute_learning_rate(step))
        if key not in self._graphs:
            update = partial(self._run_update, step, self._device_rate)
            self._graphs[key] = CudaGraphFunction(update)
        self._device_rate.fill_(self._compute_learning_rate(step))
        return self._graphs[key]()

    def _run_update(self, step: int, learning_rate: float | Tensor) -> Losses:
        learner, settings = self._learner, self._learner.settings
        if settings.mixed_precision:
            with torch.autocast(self._device.type, torch.bfloat16, cache_enabled=False):
                losses = learner.compute_losses(step)
        else:
            losses = learner.compute_losses(step)
        grads = iter(torch.autograd.grad([*losses.values()], self._parameters, allow_unused=True))
        with torch.no_grad():
            for optimizer in self._optimizers.values():
                group_grads = list(islice(grads, len(optimizer.parameters)))
                if group_grads[0] is not None:
                    gradient = torch.cat([grad.reshape(-1) for grad in group_grads])
                    if settings.clip_norm:
                        gradient /= (gradient.norm() / settings.clip_norm).clamp(min=1)
                    optimizer.apply_gradient(gradient, learning_rate, settings.weight_decay)
            learner.after_step(step)
        return {name: loss.detach() for name, loss in losses.items()}

    def _compute_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`: a linear warmup times a cosine decay."""
        settings = self._learner.settings
        rate = settings.learning_rate * min(1, (step + 1) / (settings.warmup * settings.steps + 1))
        return rate * (1 + math.cos(math.pi * step / settings.steps)) / 2

    def get_state(self) -> dict[str, Tensor]:
        """Return the learner's and the optimizers' tensors, uncopied, for saving or restoring."""
        return self._learner.state_dict() | {
            f"adam{index}.{name}": tensor
            for name, optimizer in self._optimizers.items()
            for index, tensor in enumerate(optimizer.buffers)
        }
