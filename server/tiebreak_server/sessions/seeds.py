"""The seed that a request asks for."""

from typing import NamedTuple

from tiebreak.errors import InvalidArgument


class Wanted(NamedTuple):
    seed: int | None
    overrides: bool

    @classmethod
    def checked(cls, seed: int | None, exact: bool) -> "Wanted":
        """NI's grpc-labview cannot leave a nested message out, and sends a seed of 0 instead. So 0
        overrides no other seed, unless the request says that it is `exact`."""
        if seed is not None and seed < 0:
            raise InvalidArgument(f"seed: must be 0 or more, not {seed}.")
        return cls(seed, seed is not None and (exact or seed > 0))

    def over(self, stated: int | None) -> int | None:
        """Return the seed to use, given that of the file or the session."""
        return self.seed if self.overrides or stated is None else stated
