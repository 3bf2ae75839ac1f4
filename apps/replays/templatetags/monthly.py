"""`{% load monthly %}`: figures as finance reads them."""

from django import template

register = template.Library()


@register.filter
def cents(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:z,.2f}".replace("$-", "-$")


@register.filter
def change_from(figure: float, base: float) -> str:
    return f"{figure / base - 1:+z.1%}" if base else ""
