"""Django's settings, all from KARPWEB_* variables; see docs/configuration.md.

Importing this module touches no file, so offline commands leave no trace.
"""

from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from django.utils.functional import SimpleLazyObject

from karpweb import environment as env
from karpweb.datadir import stored_secret_key
from karpweb.logs import lower_refusals

PACKAGE_DIR = Path(__file__).resolve().parent
# A wheel holds templates and static files in the package; a checkout has them at its root.
ASSETS_DIR = PACKAGE_DIR if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent
DATA_DIR = env.data_dir()

DEBUG = env.flag("DEBUG")
SECRET_KEY = env.text("SECRET_KEY") or SimpleLazyObject(lambda: stored_secret_key(DATA_DIR))

KARPWEB_APPS = [
    "apps.accounts",
    "apps.clusters",
    "apps.policies",
    "apps.runs",
    "apps.capacity",
    "apps.insights",
    "apps.replays",
    "apps.doctor",
    "apps.offline",
    "apps.operations",
    "apps.dashboard",
]
INSTALLED_APPS = [
    *KARPWEB_APPS,
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_filters",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "apps.operations.middleware.answer_probes",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "apps.operations.middleware.limit_requests",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "apps.accounts.middleware.LoginRequired",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "apps.dashboard.middleware.PageMiddleware",
]
ROOT_URLCONF = "karpweb.urls"
WSGI_APPLICATION = "karpweb.wsgi.application"
USE_I18N = False
USE_TZ = True
TIME_ZONE = "UTC"

# Storage

DATABASES = {"default": env.database(DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PREPARE_DATABASE = True
REDIS_URL = env.redis_url()
# In the database, so that login throttling is shared and still works while Redis is down.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "karpweb_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

# Pages

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "apps.dashboard.context.shell",
            ]
        },
    }
]
_plotly = find_spec("plotly")
assert _plotly and _plotly.origin
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static", ("plotly", Path(_plotly.origin).parent / "package_data")]
WHITENOISE_USE_FINDERS = True

# The address that people use, and the proxy in front of it

PUBLIC_URL = env.url("PUBLIC_URL", ("http", "https")).rstrip("/")
_public = urlsplit(PUBLIC_URL)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.words("ALLOWED_HOSTS")]
if _public.hostname:
    ALLOWED_HOSTS.append(_public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
ALLAUTH_TRUSTED_PROXY_COUNT = env.count("TRUSTED_PROXIES", 0, most=10)
if ALLAUTH_TRUSTED_PROXY_COUNT:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "script-src": ["'self'"],
        # Plotly lays charts out with inline styles, and exports images through blobs.
        "style-src": ["'self'", "'unsafe-inline'"],
        "img-src": ["'self'", "data:", "blob:"],
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
    }
}

# Logins

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {
        "NAME": "django.contrib.auth.password_validation.MinimumLengthValidator",
        "OPTIONS": {"min_length": 12},
    },
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
# Cookies ignore ports, so Django's default names would clash with other apps on localhost.
SESSION_COOKIE_NAME = "karpweb_session"
SESSION_COOKIE_AGE = env.count("SESSION_HOURS", 12, least=1, most=24 * 90) * 3600
ACCOUNT_ADAPTER = "apps.accounts.adapters.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"login": "60/m/ip", "login_failed": "10/m/ip,5/5m/key"}
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _public.scheme or "http"

OIDC_ISSUER = env.url("OIDC_ISSUER", ("https", "http")).rstrip("/")
OIDC_CLIENT_ID = env.text("OIDC_CLIENT_ID")
OIDC_GROUPS_CLAIM = env.text("OIDC_GROUPS_CLAIM", "groups")
OIDC_GROUP_ROLES = env.text("OIDC_GROUP_ROLES")
_oidc = {
    "provider_id": "oidc",
    "name": env.text("OIDC_NAME", "single sign-on"),
    "client_id": OIDC_CLIENT_ID,
    "secret": env.text("OIDC_CLIENT_SECRET"),
    "settings": {
        "server_url": OIDC_ISSUER,
        "oauth_pkce_enabled": True,
        "scope": env.words("OIDC_SCOPES") or ["openid", "profile", "email"],
    },
}
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_oidc] if OIDC_ISSUER else []}}
SOCIALACCOUNT_ADAPTER = "apps.accounts.single_sign_on.SingleSignOnAdapter"

# Operations

METRICS_ACCESS = env.choice("METRICS_ACCESS", ("direct", "token"), "direct")
NOTIFY_URLS = env.text("NOTIFY_URLS")
NOTIFY_EVENTS = env.words("NOTIFY_EVENTS")
HEALTH_FILE = env.text("HEALTH_FILE")
SUPERVISED_SINCE = env.count("SUPERVISED_SINCE", 0, most=10**11)

# REST

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.api.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["apps.accounts.api.permissions.HasAnyRole"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["karpweb.api.parsers.BoundedJSONParser"],
    "DEFAULT_PAGINATION_CLASS": "karpweb.api.pagination.Pagination",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "karpweb.api.errors.handle_exception",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
    "COERCE_DECIMAL_TO_STRING": False,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "karpweb",
    "DESCRIPTION": "Decide when and how Karpenter's nodes are given back.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "ENUM_NAME_OVERRIDES": {
        "RunStatusEnum": "apps.runs.models.RUN_STATUSES",
        "ReplayStatusEnum": "apps.replays.models.Status",
        "TokenStateEnum": "apps.accounts.models.TOKEN_STATES",
    },
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "karpweb.api.schema.add_common_replies",
    ],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

# Logs

LOG_FORMAT = env.choice("LOG_FORMAT", ("text", "json"), "text")
LOG_LEVEL = env.choice("LOG_LEVEL", ("debug", "info", "warning", "error"), "info").upper()
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "karpweb.logs.TextFormatter"},
        "json": {"()": "karpweb.logs.JsonFormatter"},
    },
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": LOG_FORMAT,
            "filters": [lower_refusals],
        }
    },
    # Libraries stay at WARNING: at DEBUG some of them print credentials.
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "karpweb": {"level": LOG_LEVEL},
        "apps": {"level": LOG_LEVEL},
        "django": {"handlers": [], "level": "ERROR"},
        # Its warnings can quote a destination's URL, secret and all.
        "apprise": {"level": "CRITICAL"},
    },
}
