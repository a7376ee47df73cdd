"""NumPy has no kernel for a whole recurrence, attention or loss, so the general paths run."""


def fused_recurrence(*arguments: object) -> None:
    return None


def loss_slope(*arguments: object) -> None:
    return None


def fused_attention(*arguments: object) -> None:
    return None
