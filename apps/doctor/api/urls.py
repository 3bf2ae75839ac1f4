from django.urls import path

from apps.doctor.api.views import DoctorView

urlpatterns = [path("doctor/", DoctorView.as_view(), name="doctor")]
