from django.db import models
from django.utils import timezone


class Heartbeat(models.Model):
    """When a message last went from beat, through the broker, to a worker of this queue."""

    queue = models.CharField(max_length=32, primary_key=True)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return f"heartbeat of {self.queue}"


class Notification(models.Model):
    """One message for one destination. Its key keeps it from being queued twice."""

    key = models.CharField(max_length=400)
    # A digest. The destination's URL holds a secret, so it stays in the environment.
    destination = models.CharField(max_length=16)
    severity = models.CharField(max_length=16)
    title = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now)
    attempts = models.PositiveIntegerField(default=0)
    sent_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["key", "destination"], name="notified_once")]

    def __str__(self) -> str:
        return self.title
