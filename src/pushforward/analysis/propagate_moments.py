"""Means and covariances of a batch of Gaussians, on tensors and with gradients."""

import warnings
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from pushforward import methods
from pushforward.analysis.inputs import fits_input
from pushforward.errors import ArgumentError, LawError, TrainingModeWarning, UnsupportedError
from pushforward.frontends.load import load_for
from pushforward.frontends.origin import Origin
from pushforward.graph.composition import closed, leaves
from pushforward.graph.network import Network
from pushforward.laws.covariance import factorise
from pushforward.methods.base import DifferentiableMethod, Method
from pushforward.methods.moments.base import require_known_categories
from pushforward.methods.moments.gaussians import Gaussians, OutputMoments

# How far a correlation may be off through round-off, and in a product of float32 matrices whose terms cancel.
_ROUND_OFF, _SINGLE_ROUND_OFF = 1e-6, 1e-3
# Finite differences step this far outside the covariance matrices.
_DIFFERENCE_STEP = 1e-5


def propagate_moments(
    net: Any, mean: Tensor, cov: Tensor, method: str | Method = "ptpe"
) -> tuple[Tensor, Tensor]:
    """The approximate mean and covariance of the outputs, for a Gaussian input in each row.

    The work is done in the dtype and on the device of `mean`. Gradients flow to `mean`, to `cov` and to the
    parameters of a torch module, and are finite at zero variance. Autocast does not apply. A module acts as in
    evaluation mode, and one that is being trained in a mode that differs from that gets a warning.

    Args:
        net: A `Network`, or anything that `load` takes. Load it once if you call this in a loop.
        mean: [rows, d], or rows in the network's input shape; float32 or float64.
        cov: The covariances [rows, d, d] of the flattened inputs. For independent inputs, their variances in
            the shape of `mean` will do, and cost less.
        method: "ptpe", "hermite", "adf", "linearization", "unscented", or an instance of one of them.

    Returns:
        The means [rows, outputs] and covariances [rows, outputs, outputs].
    """
    chosen = None if method == "auto" else methods.resolve(method)
    if not isinstance(chosen, DifferentiableMethod):
        raise UnsupportedError(
            f"propagate_moments cannot run method {method!r}. Use 'ptpe', 'hermite', 'adf', 'linearization' "
            "or 'unscented', or call pushforward.propagate for each row."
        )
    if getattr(chosen, "check", None):
        raise UnsupportedError(
            "propagate_moments returns no errors, so it takes no check. Call pushforward.propagate on a row."
        )
    x = _checked_gaussians(mean, cov)
    network = load_for(net, tuple(mean.shape[1:]))
    _check_input_shape(network, tuple(mean.shape[1:]))
    if isinstance(network.origin, Origin) and len(mean):
        _warn_of_training_mode(network.origin)
        network, x = _as_the_source_has_it(network.origin, x)
    elif network.origin and len(mean):
        network = network.origin.with_gradients(x.mean)
    require_known_categories(network, x)
    if torch.is_grad_enabled() and (mean.requires_grad or cov.requires_grad):
        _require_gradients(network)
    if len(mean) == 0:
        size = network.outputs.size
        return mean.new_empty(0, size), mean.new_empty(0, size, size)
    # Half precision would leave no digit of a covariance whose terms cancel.
    with torch.autocast(mean.device.type, enabled=False):
        return _with_own_uncertainty(chosen, network, x).tidy(network.outputs)


def _with_own_uncertainty(method: DifferentiableMethod, net: Network, x: Gaussians) -> OutputMoments:
    """A network's own normals are further inputs, and an ensemble's members add the spread of their means."""
    if not net.is_random:
        return method.moments(net, x)
    whole = closed(net)
    choosers, members = leaves(whole)
    own = x.mean.new_ones(len(x.mean), whole.input_size - net.input_size)
    own[:, choosers - net.input_size] = 0
    spread = (
        torch.hstack([x.spread, own]) if x.independent else functional.pad(x.spread, (0, own.shape[1]) * 2)
    )
    if not x.independent:
        spread = spread + torch.hstack([torch.zeros_like(x.mean), own]).diag_embed()
    wider = Gaussians(torch.hstack([x.mean, 0 * own]), spread)
    means, covs = map(
        torch.stack, zip(*(method.moments(member.net, wider) for member in members), strict=True)
    )
    weights = means.new_tensor([member.weight for member in members])
    apart = means - (mean := torch.tensordot(weights, means, 1))
    return OutputMoments(mean, torch.tensordot(weights, covs + apart[..., None] * apart[..., None, :], 1))


def _warn_of_training_mode(origin: Origin) -> None:
    source = origin.imported.changeable
    if torch.is_grad_enabled() and source is not None and source.trains_differently(origin.imported.trial):
        warnings.warn(
            "The module is in training mode, but moments follow evaluation mode: a batch norm keeps its running "
            "statistics, and dropout is off. If that is what you want, call model.eval(). Otherwise, refresh the "
            "statistics with torch.optim.swa_utils.update_bn, and load the model with random=True for dropout.",
            TrainingModeWarning,
            stacklevel=3,
        )


def _as_the_source_has_it(origin: Origin, x: Gaussians) -> tuple[Network, Gaussians]:
    """The present network, and inputs to which a gradient flows only if the source passes one."""
    net = origin.present()
    if net.is_foreign or net.input.whole:
        variances = x.spread if x.independent else x.spread.diagonal(dim1=-2, dim2=-1)
        rows = torch.cat([x.mean[:2] + step * variances[:2].abs().sqrt() for step in (-3, 0, 3)])
        points = rows.detach().to("cpu", torch.float64).numpy()
        whole = sorted(net.input.whole)
        return origin.checked(points, bool(variances[:, whole].any() or x.mean[:, whole].frac().any())), x
    found = origin.differentiable(x.mean)
    if not found.agree:
        raise UnsupportedError(
            "The module stops or changes its gradient on some paths only, which has no counterpart in the "
            "moments. Remove that detach, no_grad or custom backward pass, or call this under torch.no_grad()."
        )
    return found.net, x if found.reach_input else Gaussians(x.mean.detach(), x.spread.detach())


def _require_gradients(net: Network) -> None:
    if lacking := net.lacking(lambda op: True):
        raise UnsupportedError(
            f"No gradient can flow through this model, as there is no rule for {', '.join(lacking)}. "
            "For the moments alone, use method 'unscented' under torch.no_grad()."
        )


def _check_input_shape(net: Network, shape: tuple[int, ...]) -> None:
    if not fits_input(net, shape):
        raise ArgumentError(
            f"mean has rows of shape {shape}, but the network takes [rows, {net.input_size}] or rows of "
            f"shape {net.input_shape}."
        )


def _checked_gaussians(mean: Tensor, cov: Tensor) -> Gaussians:
    for name, value in (("mean", mean), ("cov", cov)):
        if not isinstance(value, Tensor) or value.dtype not in (torch.float32, torch.float64):
            seen = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise ArgumentError(
                f"{name} must be a float32 or float64 tensor; got {seen}. Use torch.as_tensor({name}).double()."
            )
    if mean.ndim < 2:
        raise ArgumentError(
            f"mean must be [rows, inputs]; got {tuple(mean.shape)}. For one row, pass mean[None]."
        )
    flat = mean.flatten(1)
    matrices = (*flat.shape, flat.shape[1])
    if cov.shape not in (matrices, mean.shape):
        raise ArgumentError(
            f"cov has shape {tuple(cov.shape)}. For a mean of shape {tuple(mean.shape)} it must hold "
            f"covariances {matrices}, or variances in the mean's shape. Use expand to repeat one of either."
        )
    x = Gaussians(flat, (cov if cov.shape == matrices else cov.flatten(1)).to(mean))
    round_off = _SINGLE_ROUND_OFF if torch.float32 in (mean.dtype, cov.dtype) else _ROUND_OFF
    with torch.no_grad():
        _check_values(x, round_off, _DIFFERENCE_STEP if cov.requires_grad else 0)
    return x


def _check_values(x: Gaussians, round_off: float, slack: float) -> None:
    # A matrix that is repeated by `expand` is checked once.
    spread = x.spread[:1] if x.spread.stride(0) == 0 else x.spread
    variances = spread if x.independent else spread.diagonal(dim1=-2, dim2=-1)
    _require(x.mean.isfinite(), x.mean, "mean must be finite")
    _require(spread.isfinite(), spread, "cov must be finite")
    _require(variances >= -slack, variances, "Variances must be 0 or more")
    if not x.independent:
        _check_matrices(spread, variances + 2 * slack, round_off, slack)


def _check_matrices(cov: Tensor, variances: Tensor, round_off: float, slack: float) -> None:
    std = variances.double().sqrt().clamp(min=1e-150)
    scale = std[:, :, None] * std[:, None, :]
    _require((cov - cov.mT).abs() <= round_off * scale + slack, cov, "cov must be symmetric")
    correlation = cov / scale
    correlation.diagonal(dim1=-2, dim2=-1).fill_(1 + max(round_off, _ROUND_OFF * cov.shape[-1]))
    for row in torch.linalg.cholesky_ex(correlation).info.nonzero()[:1, 0].tolist():
        _refuse_matrix(cov[row].double().cpu(), row)


def _refuse_matrix(cov: Tensor, row: int) -> NoReturn:
    factorise(((cov + cov.T) / 2).numpy(), f"cov of row {row}")
    raise LawError(f"cov of row {row} is not positive semi-definite.")


def _require(holds: Tensor, values: Tensor, demand: str) -> None:
    if not holds.all():
        row, *columns = (~holds).nonzero()[0].tolist()
        place = f"row {row}, column{'s' * (len(columns) > 1)} {' and '.join(map(str, columns))}"
        raise LawError(f"{demand}; got {values[row, *columns].item():g} in {place}.")
