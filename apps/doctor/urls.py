from django.urls import path

from apps.doctor import views

app_name = "doctor"
urlpatterns = [path("doctor/", views.report, name="report")]
