"""Reading the TOML files that users write, as their editors really save them."""

import codecs
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from partita.support.errors import PartitaError, suggestion

_BOOLEAN = re.compile(r"^([\w -]+= *)(true|false)\b", re.IGNORECASE | re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    """The top table, with its keys in lower case and with underscores. Takes UTF-8 and UTF-16."""
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
        text = re.sub(r"\r\n?", "\n", text.replace("\N{NO-BREAK SPACE}", " "))
        table = tomllib.loads(_BOOLEAN.sub(lambda found: found[1] + found[2].lower(), text))
    except OSError as error:
        raise PartitaError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise PartitaError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PartitaError(
            f"{path} is not valid TOML: {error}. Text needs quotes, as in name = 'text'."
        ) from error
    plain: dict[str, Any] = {}
    for key, value in table.items():
        if (name := plain_key(key)) in plain:
            raise PartitaError(f"{path} gives {name!r} twice. Remove one.")
        plain[name] = value
    return plain


def plain_key(key: str) -> str:
    return key.lower().replace("-", "_")


def check_keys(table: Mapping[str, object], known: Iterable[str], where: object) -> None:
    names = list(known)
    for key in table:
        if key not in names:
            hint = suggestion(key, names) or f" The keys are {', '.join(names)}."
            raise PartitaError(f"{where} has the unknown key {key!r}.{hint}")


def check_version(found: object, newest: int, where: object) -> None:
    if type(found) is not int or found < 1:
        raise PartitaError(f"The version of {where} must be a whole number such as 1, not {found!r}.")
    if found > newest:
        raise PartitaError(
            f"{where} is of version {found}, and this Partita reads up to version {newest}. Upgrade Partita."
        )
