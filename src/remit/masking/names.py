"""Which files may hold secrets, by their names."""

import os

from remit.core.patterns import matches

KEY_STORES = ("*.p12", "*.pfx", "*.jks", "*.keystore")
KEYS = (*KEY_STORES, "*.pem", "*.key", "*.p8", "*.ppk", "id_rsa*", "id_dsa*", "id_ec*", "id_ed*")
_SETTINGS = (
    *(".env*", "*.env", ".dev.vars", ".flaskenv", ".npmrc", ".yarnrc.yml", ".pypirc", ".netrc"),
    *("_netrc", ".pgpass", ".my.cnf", ".git-credentials", ".htpasswd", ".vault-token", ".s3cfg"),
    *(".secrets", "credentials", "credentials.toml", "*credentials.json", "client_secret*.json"),
    *("service-account*.json", "service_account*.json", "serviceaccount*.json", "auth.json"),
    *("token.json", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "kubeconfig"),
    *("*.tfvars", "*.tfstate", "*.tfstate.backup", "local.settings.json"),
)
_NAMES = (*KEYS, *_SETTINGS)
_IN_FOLDERS = (".docker/config.json", ".kube/config")
PATTERNS = tuple(f"**/{name}" for name in (*_NAMES, *_IN_FOLDERS))
TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env.dist")
# What lies in these was published, as the keys of a package's own tests are.
_PACKAGES = {"node_modules", "site-packages", "dist-packages", "bower_components"}
# Translations and compiled contracts have these names too, and hold no secret.
_AMBIGUOUS = ("auth.json", "token.json")
_NOT_SETTINGS = {"locale", "locales", "i18n", "lang", "translations", "messages", "abi", "abis"}
_SOURCE = (".pub", ".py", ".js", ".ts", ".go", ".rs", ".c", ".h", ".rb", ".java", ".md")
_EXACT = {name for name in _NAMES if "*" not in name}
_STARTS = tuple(name.partition("*")[0] for name in _NAMES if "*" in name[1:])
_ENDS = tuple(name[1:] for name in _NAMES if name[0] == "*")


def may_hold_secrets(path: str) -> bool:
    """`path` is relative to the workspace, if it lies in it."""
    path = path.lower()
    folder, _, name = path.rpartition("/")
    if name in _AMBIGUOUS:
        named = _NOT_SETTINGS.isdisjoint(folder.split("/")) and not folder.endswith(".sol")
    elif name in _EXACT or name.endswith(_ENDS) or f"/{path}".endswith(_IN_FOLDERS):
        named = True
    else:
        is_source = name.endswith(_SOURCE) and not name.startswith(".env")
        named = name.startswith(_STARTS) and matches(name, _NAMES) and not is_source
    return named and _PACKAGES.isdisjoint(folder.split("/"))


def is_key(path: str) -> bool:
    return matches(os.path.basename(path).lower(), KEYS)


def is_template(path: str) -> bool:
    """A template is made to be committed, so no real value is ever put in one."""
    words = os.path.basename(path).lower().replace("-", ".").replace("_", ".").split(".")
    return not {"example", "sample", "template", "dist", "defaults"}.isdisjoint(words)
