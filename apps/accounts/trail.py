"""Reading the audit trail, for the page and the API alike."""

from datetime import UTC, datetime

import django_filters
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django_filters.fields import IsoDateTimeField

from apps.accounts.access import Access, Role
from apps.accounts.models import AuditEntry


def entries_for(access: Access) -> QuerySet[AuditEntry]:
    """The entries that the caller may see. Those about users and tokens are for admins."""
    entries = AuditEntry.objects.all()
    if access.allows(Role.ADMIN):
        return entries
    return access.visible(entries.exclude(cluster=""), "cluster")


class MomentField(IsoDateTimeField):  # type: ignore[misc]
    """A time, converted to UTC since PostgreSQL refuses some offsets that Python accepts."""

    def clean(self, value: object) -> datetime | None:
        moment: datetime | None = super().clean(value)
        try:
            return moment.astimezone(UTC) if moment else None
        except OverflowError:
            raise ValidationError("is out of range") from None


class MomentFilter(django_filters.IsoDateTimeFilter):  # type: ignore[misc]
    field_class = MomentField


class TrailFilter(django_filters.FilterSet):  # type: ignore[misc]
    cluster = django_filters.CharFilter(help_text="Omitted: every cluster that the caller sees.")
    nodepool = django_filters.CharFilter()
    actor = django_filters.CharFilter()
    action = django_filters.CharFilter(
        method="of_action", help_text="Such as `pause.create`, or `pause` for all of that kind."
    )
    target = django_filters.CharFilter(lookup_expr="icontains", help_text="A part of the target.")
    since = MomentFilter("at", lookup_expr="gte")
    until = MomentFilter("at", lookup_expr="lt")

    class Meta:
        model = AuditEntry
        fields: list[str] = []

    def of_action(self, entries: QuerySet[AuditEntry], _: str, value: str) -> QuerySet[AuditEntry]:
        return entries.filter(Q(action=value) | Q(action__startswith=f"{value}."))
