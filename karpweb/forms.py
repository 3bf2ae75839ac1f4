"""Shows a refusal on the form that it came from."""

from django import forms

from karpweb.core.model.errors import InputError, KarpwebError


def show_error(form: forms.BaseForm, error: KarpwebError, otherwise: str | None = None) -> None:
    """Puts it beside the field that it names, or else beside `otherwise` or above the form."""
    if isinstance(error, InputError) and error.field in form.fields and not error.source:
        form.add_error(error.field, f"{error.cause[:1].upper()}{error.cause[1:]}.")
    else:
        form.add_error(otherwise, str(error))
