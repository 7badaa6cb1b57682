"""What recorders count into."""


class Tally:
    """The steps, swaps and episodes of all the recorders that share it."""

    def __init__(self) -> None:
        self.step = self.swapped_actions = 0
        self.may_save = False
        """True while the agent waits for the environment, so that another thread finds it whole."""
        self.saving = False
        """True while that thread saves. A recorder then hands nothing on until `wait_for_save` returns."""

    def end_episode(self, episode_return: float, length: int) -> None:
        """Called after the step that ended an episode was counted."""

    def wait_for_save(self) -> None:
        """Returns once `saving` is over."""
