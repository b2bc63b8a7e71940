"""The page and its drawings. Everything that is put into them is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

_ENVIRONMENT = Environment(
    loader=PackageLoader(__name__, ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def load_template(name: str) -> Template:
    return _ENVIRONMENT.get_template(f"{name}.jinja")
