"""How advice that names one of the library's options reads in Python."""

from collections.abc import Collection

# The options whose keyword is not their own name.
KEYWORDS = {
    "batch-axis": "batch_axes",
    "dim": "dims",
    "input-shape": "input_shapes",
    "input-value": "constant_inputs",
    "inputs": "check_inputs",
}


def spell(keywords: Collection[str], option: str, value: str) -> str | None:
    """The keyword with its value, or None if it is not among the called function's `keywords`."""
    keyword = KEYWORDS.get(option, option.replace("-", "_"))
    if keyword not in keywords:
        return None
    if not value:
        return keyword
    name, _, setting = value.rpartition("=")
    argument: object = value
    if keyword == "constant_inputs":
        argument = [name]
    elif keyword in ("batch_axes", "dims"):
        argument = {name: int(setting)}
    elif keyword == "batch" and value.isdecimal():
        argument = int(value)
    elif keyword == "input_shapes":
        argument = {name: [int(size) if size.isdecimal() else size for size in setting.split(",")]}
    return f"{keyword}={argument!r}"
