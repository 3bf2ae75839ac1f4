from django.urls import URLPattern

app_name = "doctor"
urlpatterns: list[URLPattern] = []
