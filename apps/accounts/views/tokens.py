from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from apps.accounts.access import Role, access_of
from apps.accounts.forms import TokenForm
from apps.accounts.models import Token
from apps.accounts.tokens import create_token, parse_lifetime, revoke_token
from karpweb.core.model.errors import InputError


@require_http_methods(["GET", "HEAD", "POST"])
def token_list(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    access.require(Role.ADMIN)
    form, secret = TokenForm(request.POST if request.method == "POST" else None), ""
    if form.is_valid():
        try:
            name, lifetime = form.cleaned_data["name"], form.cleaned_data["expires_in"]
            _, secret = create_token(
                name, form.grant(), actor=access.actor, lifetime=parse_lifetime(lifetime)
            )
            form = TokenForm()
        except InputError as error:
            form.show(error)
    # No redirect: the secret would have to pass through the session or a cookie.
    page = Paginator(Token.objects.all(), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/tokens.html", {"form": form, "secret": secret, "page": page})


@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    access.require(Role.ADMIN)
    token = get_object_or_404(Token, pk=pk)
    revoke_token(token, actor=access.actor)
    messages.success(request, f"Revoked the token {token.name}.")
    return redirect("accounts:tokens")
