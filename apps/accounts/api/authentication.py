from dataclasses import dataclass

from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from apps.accounts.models import Token
from apps.accounts.tokens import find_token, note_use


@dataclass(frozen=True)
class TokenHolder:
    """Stands in for the user, since a token belongs to no one."""

    pk: int
    is_authenticated = True
    is_active = True


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[TokenHolder, Token] | None:
        scheme, _, secret = request.headers.get("Authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = find_token(secret.strip())
        if token is None:
            raise AuthenticationFailed("The token is not known.", "token_unknown")
        if token.state != "active":
            raise AuthenticationFailed(f"The token is {token.state}.", f"token_{token.state}")
        note_use(token)
        return TokenHolder(token.pk), token

    def authenticate_header(self, request: Request) -> str:
        return 'Bearer realm="karpweb"'
