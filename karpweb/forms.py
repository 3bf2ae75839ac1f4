"""Shows a refusal on the form that it came from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django import forms

from karpweb.core.model.errors import InputError, Refused


@contextmanager
def refusal_shown_on(
    form: forms.BaseForm, otherwise: str | None = None, *, by_code: Mapping[str, str] = {}
) -> Iterator[None]:
    """Puts it beside the field that it or `by_code` names, or `otherwise`, or above the form."""
    try:
        yield
    except Refused as error:
        form.add_error(by_code.get(error.code, otherwise), str(error))
    except InputError as error:
        if error.field in form.fields and not error.source:
            form.add_error(error.field, as_sentence(error.cause))
        else:
            form.add_error(otherwise, str(error))


def as_sentence(cause: str) -> str:
    return cause[:1].upper() + cause[1:] + ("" if cause.endswith((".", "?")) else ".")
