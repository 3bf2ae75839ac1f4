"""Reading the audit trail, for the page and the API alike."""

import django_filters
from django.db.models import Q, QuerySet

from apps.accounts.access import Access, Role
from apps.accounts.models import AuditEntry


def entries_for(access: Access) -> QuerySet[AuditEntry]:
    """Entries about users and tokens are for admins. The rest go with their cluster."""
    entries = AuditEntry.objects.all()
    if access.allows(Role.ADMIN):
        return entries
    return access.visible(entries.exclude(cluster=""), "cluster")


class TrailFilter(django_filters.FilterSet):  # type: ignore[misc]
    cluster = django_filters.CharFilter(help_text="Omitted: every cluster that the caller sees.")
    nodepool = django_filters.CharFilter()
    actor = django_filters.CharFilter()
    action = django_filters.CharFilter(
        method="of_action", help_text="Such as `pause.create`, or `pause` for all of that kind."
    )
    target = django_filters.CharFilter(lookup_expr="icontains", help_text="A part of the target.")
    since = django_filters.IsoDateTimeFilter("at", lookup_expr="gte")
    until = django_filters.IsoDateTimeFilter("at", lookup_expr="lt")

    class Meta:
        model = AuditEntry
        fields: list[str] = []

    def of_action(self, entries: QuerySet[AuditEntry], _: str, value: str) -> QuerySet[AuditEntry]:
        return entries.filter(Q(action=value) | Q(action__startswith=f"{value}."))
