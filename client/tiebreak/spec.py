"""An experiment, in any form that a user may give it, as the text that travels."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiebreak.errors import InvalidArgument

# The path of a TOML file, the text of one, or the same content as a dict.
Spec = str | os.PathLike[str] | Mapping[str, Any]


def spec_text(spec: Spec) -> str:
    if isinstance(spec, Mapping):
        try:
            return json.dumps(spec, default=_listed, ensure_ascii=False, indent=2)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArgument(f"The experiment is not plain data: {error}.") from None
    if not isinstance(spec, str | os.PathLike):
        raise InvalidArgument(f"The experiment must be a path or a dict, not {type(spec)}.")
    text = spec if isinstance(spec, str) and "\n" in spec else read_text(spec)
    if not text.strip():
        raise InvalidArgument("The experiment file is empty. It needs [design] and [models].")
    return text


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}, where a number or text belongs")
    return value.tolist()


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidArgument(f"Cannot read {os.fspath(path)[:300]}: {cause}.") from None
