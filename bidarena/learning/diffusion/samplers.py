"""Generative models of a trajectory's code: their training losses and their samplers."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from bidarena.learning.diffusion.backbones import EMBEDDING_SIZE, DiT, TemporalUNet
from bidarena.learning.diffusion.conditioning import Conditioning
from bidarena.learning.diffusion.settings import PlannerSettings
from bidarena.learning.networks import MLP

NoiseSource = Callable[[int], Tensor]  # Maps a draw index to standard normals in a code's shape.
Guide = Callable[[Tensor], Tensor] | None  # Modifies the code before each denoising step.
_LATENT_SIZE, _MAX_CODE = 8, 12.0


class Denoiser(nn.Module):
    """A backbone that reads a code with the known states inpainted.

    The embedding encodes the last known state, the return condition and `extra_size` more inputs.
    """

    def __init__(
        self, settings: PlannerSettings, length: int, channels: int, extra_size: int, outputs: int
    ) -> None:
        super().__init__()
        self.embed = MLP(channels + 2 + extra_size, (EMBEDDING_SIZE,), EMBEDDING_SIZE)
        sizes, causal = (channels + 2, outputs, settings.widths), settings.denoiser == "dit-causal"
        is_unet = settings.denoiser == "unet"
        self.backbone = TemporalUNet(*sizes) if is_unet else DiT(*sizes, length, causal)

    def forward(self, code: Tensor, context: Conditioning, extras: Tensor) -> Tensor:
        embedding = nn.functional.silu(self.embed(context.last_state, context.returns, extras))
        sequence = torch.cat([torch.where(context.known, context.values, code), context.markers], 2)
        return self.backbone(sequence, embedding).float()


class Generator(nn.Module):
    """The base class of generators, which implements deterministic single-pass regression."""

    extra_size = 0

    def __init__(self, settings: PlannerSettings, length: int, channels: int) -> None:
        super().__init__()
        self.denoiser = Denoiser(settings, length, channels, self.extra_size, channels)
        self._guidance_decay = settings.guidance_decay * (settings.known == "history")

    def compute_errors(self, code: Tensor, context: Conditioning) -> Tensor:
        """Return the unreduced training loss, as [batch, position, channel]."""
        return (self.denoiser(0 * code, context, context.last_state[:, :0]) - code).square()

    def sample_code(
        self, context: Conditioning, noise: NoiseSource, settings: PlannerSettings, guide: Guide
    ) -> Tensor:
        """Generate one code for each row of `context`. Only iterative samplers apply `guide`."""
        no_extras = context.last_state[:, :0]
        return self._predict_guided(0 * context.values, context, no_extras, settings.guidance)

    def _predict_guided(
        self, code: Tensor, context: Conditioning, extras: Tensor, guidance: float
    ) -> Tensor:
        """Run the denoiser with classifier-free guidance, whose weight decays to 1 with distance.

        At distant positions, guidance does not affect the action, and makes plans invalid.
        """
        if guidance in (0, 1):
            return self.denoiser(code, context._replace(returns=guidance * context.returns), extras)
        returns = torch.cat([0 * context.returns, context.returns])
        doubled = context.repeat_batch(2)._replace(returns=returns)
        outputs = self.denoiser(torch.cat([code] * 2), doubled, torch.cat([extras] * 2))
        unconditional, conditional = outputs.chunk(2)
        weight = 1 + (guidance - 1) * context.markers[..., 1:] ** self._guidance_decay
        return unconditional.lerp(conditional, weight)


class CVAE(Generator):
    """A conditional variational autoencoder, whose decoder is the denoiser."""

    extra_size = _LATENT_SIZE

    def __init__(self, settings: PlannerSettings, length: int, channels: int) -> None:
        super().__init__(settings, length, channels)
        self.encoder = Denoiser(settings, length, channels, 0, 2 * _LATENT_SIZE)

    def compute_errors(self, code: Tensor, context: Conditioning) -> Tensor:
        mean, log_std = self.encoder(code, context, context.last_state[:, :0]).mean(1).chunk(2, 1)
        latents = mean + log_std.exp() * torch.randn_like(mean)
        kl_penalty = (mean.square() + (2 * log_std).exp() - 1 - 2 * log_std).mean(1)
        reconstruction_errors = (self.denoiser(0 * code, context, latents) - code).square()
        return reconstruction_errors + 0.1 * kl_penalty[:, None, None]

    def sample_code(
        self, context: Conditioning, noise: NoiseSource, settings: PlannerSettings, guide: Guide
    ) -> Tensor:
        normals = noise(0).flatten(1)
        latents = settings.temperature * normals[:, torch.arange(_LATENT_SIZE) % normals.shape[1]]
        return self._predict_guided(0 * context.values, context, latents, settings.guidance)


class Diffusion(Generator):
    """Diffusion on a cosine schedule: the noisy code at angle a is cos(a) code + sin(a) noise."""

    extra_size = 4

    def __init__(self, settings: PlannerSettings, length: int, channels: int) -> None:
        super().__init__(settings, length, channels)
        self._step_count, self._prediction = settings.diffusion_steps, settings.prediction
        self._high_noise_fraction = settings.noisy_share

    def _to_angles(self, steps: Tensor) -> Tensor:
        """Convert diffusion steps to angles of shape [batch, 1, 1].

        The last angle is just below pi / 2, so that a noise prediction can be inverted.
        """
        return (steps * (0.995 * math.pi / 2 / self._step_count))[:, None, None]

    def compute_errors(self, code: Tensor, context: Conditioning) -> Tensor:
        depth, selector = torch.rand(2, len(code), device=code.device)
        depth = torch.where(selector < self._high_noise_fraction, depth / 10, depth)
        angles = self._to_angles(self._step_count - (depth * self._step_count).floor())
        noise, alpha, sigma = torch.randn_like(code), angles.cos(), angles.sin()
        targets = {"velocity": alpha * noise - sigma * code, "clean": code, "noise": noise}
        output = self.denoiser(alpha * code + sigma * noise, context, _embed_angles(angles))
        return (output - targets[self._prediction]).square()

    def forward(
        self, noisy: Tensor, angles: Tensor, context: Conditioning, guidance: float = 1
    ) -> Tensor:
        """Estimate the clean code from the code `noisy` at the noise levels `angles`."""
        output = self._predict_guided(noisy, context, _embed_angles(angles), guidance)
        if self._prediction == "velocity":
            return angles.cos() * noisy - angles.sin() * output
        if self._prediction == "clean":
            return output
        return ((noisy - angles.sin() * output) / angles.cos()).clamp(-_MAX_CODE, _MAX_CODE)

    def sample_code(
        self, context: Conditioning, noise: NoiseSource, settings: PlannerSettings, guide: Guide
    ) -> Tensor:
        """Sample with DDPM's ancestral steps or DDIM's, applying `guide` before each step."""
        is_ddpm = settings.sampler == "ddpm"
        step_count = self._step_count if is_ddpm else min(settings.sampling_steps, self._step_count)
        depths = torch.linspace(0, 1, step_count + 1) ** (1 if is_ddpm else settings.spacing)
        steps = torch.unique_consecutive((self._step_count * (1 - depths)).round())
        schedule = self._to_angles(steps).flatten().tolist()
        code = settings.temperature * noise(0)
        for draw, (angle, next_angle) in enumerate(pairwise(schedule), 1):
            code = guide(code) if guide else code
            clean = self(code, code.new_full((len(code), 1, 1), angle), context, settings.guidance)
            # The weight of the predicted noise in the next step's noise. DDIM adds no new noise.
            retention = math.tan(next_angle) / math.tan(angle) if is_ddpm else 1.0
            predicted_noise = (code - math.cos(angle) * clean) / math.sin(angle)
            code = math.cos(next_angle) * clean + math.sin(next_angle) * retention * predicted_noise
            if is_ddpm and next_angle:
                std = settings.temperature * math.sin(next_angle) * math.sqrt(1 - retention**2)
                code = code + std * noise(draw)
        return code


class OneStep(Diffusion):
    """A diffusion model's network, distilled to map noise to a code in one pass."""

    def __init__(self, settings: PlannerSettings, length: int, channels: int) -> None:
        super().__init__(settings, length, channels)
        self._matched_fraction = settings.distilled_share

    def to_matching_angles(self, depths: Tensor) -> Tensor:
        """Map `depths` from [0, 1] to the angles used in distillation, noisiest first."""
        return self._to_angles(self._step_count * (1 - 0.9 * self._matched_fraction * depths))

    def generate_code(self, noise: Tensor, context: Conditioning) -> Tensor:
        """Map `noise` to a code. At `distilled_share=1`, the noise level is about SiD's 2.5."""
        angles = self.to_matching_angles(noise.new_full((len(noise),), 0.25))
        return self(angles.sin() * noise, angles, context)

    def sample_code(
        self, context: Conditioning, noise: NoiseSource, settings: PlannerSettings, guide: Guide
    ) -> Tensor:
        return self.generate_code(settings.temperature * noise(0), context)


def _embed_angles(angles: Tensor) -> Tensor:
    angles = angles[:, 0]
    return torch.cat([angles.cos(), angles.sin(), (4 * angles).cos(), (4 * angles).sin()], 1)


GENERATORS = {"diffusion": Diffusion, "regression": Generator, "cvae": CVAE, "one-step": OneStep}
