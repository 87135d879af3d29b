"""Every refusal and warning of the library. A message names what was seen, where, and the remedy."""


class PushforwardError(Exception):
    """Base of every refusal."""


class ArgumentError(PushforwardError, ValueError):
    """An argument has the wrong shape or an impossible value."""


class LawError(ArgumentError):
    """The description of the inputs is not a probability distribution."""


class ModelError(PushforwardError):
    """A model cannot be read or evaluated."""


class TableError(PushforwardError):
    """A table or spec cannot be read, matched to the model, or written."""


class UnsupportedError(PushforwardError):
    """The method cannot take this network, law or query; another method can.

    `instead` says which, apart from the `cause`, where that depends on the question that was asked.
    """

    def __init__(self, cause: str = "", instead: str = "") -> None:
        super().__init__(f"{cause} {instead}" if instead else cause)
        self.cause, self.instead = cause, instead


class WorkLimitError(UnsupportedError):
    """The method would pass its limit on memory or work before it had any answer."""


class NoDensityError(PushforwardError):
    """A density was asked of a distribution that has none."""


class TrainingError(PushforwardError):
    """Training cannot start or has diverged."""


class TrainingModeWarning(UserWarning):
    """A module is being trained through moments, which do not do what its training mode does."""


class ConvergenceWarning(UserWarning):
    """A work limit was reached before the tolerance. `.error` holds what was really attained."""
