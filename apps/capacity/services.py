"""What other apps use of this one."""

from apps.capacity.discovery import discover_catalog
