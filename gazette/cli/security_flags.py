"""The flags for certificates and secrets. Each decorator passes its command one Security."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from gazette.cli.common import flag
from gazette.errors import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])

# Each flag's name within its group, the field of Security that it sets, and its help.
_DIALLING = [
    ("cert-file", "cert_file", "The certificate to present, for mutual TLS."),
    ("cert-key-file", "cert_key_file", "That certificate's private key."),
    ("trusted-ca-file", "ca_file", "The authority to trust, in place of the system's."),
]
_TOKENS = [
    ("auth-keys", "auth_keys", "Base64 keys; the first signs a token for each call."),
    ("auth-token", "auth_token", "A token to present, if there are no keys."),
]
# No flag takes the password itself, as any user of the machine can read a command line.
_LOGIN = [
    ("user", "user", "The user to log in as. Its password is read from ETCD_PASSWORD."),
    ("password-file", "password", "A file that holds the password, in place of that variable."),
]
_SERVING = [
    ("server-cert-file", "server_cert_file", "The server's certificate. Turns TLS on."),
    ("server-cert-key-file", "server_cert_key_file", "That certificate's private key."),
    ("server-ca-file", "server_ca_file", "Demand client certificates from this authority."),
    ("peer-cert-file", "cert_file", "The certificate to present to peers."),
    ("peer-cert-key-file", "cert_key_file", "That certificate's private key."),
    ("peer-ca-file", "ca_file", "The authority of the peers' server certificates."),
    ("auth-keys", "auth_keys", "Base64 keys. Turns tokens on: the first signs, any verifies."),
]


def client_security(group: str) -> Callable[[F], F]:
    return lambda command: _with_security(command, group, _DIALLING + _TOKENS)


def server_security(group: str) -> Callable[[F], F]:
    return lambda command: _with_security(command, group, _SERVING)


def etcd_security(command: F) -> F:
    return _with_security(command, "etcd", _DIALLING + _LOGIN)


def _password(user: str | None, file: str | None) -> str | None:
    """No error repeats the file's name, which may be the password, given by mistake."""
    if not file:
        return os.environ.get("ETCD_PASSWORD") if user else None
    try:
        return Path(file).read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        raise InvalidInput(f"cannot read the password file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput("the password file is not UTF-8 text; save it as UTF-8") from None


def _with_security(command: F, group: str, flags: list[tuple[str, str, str]]) -> F:
    @functools.wraps(command)
    def secured(*args: Any, **kwargs: Any) -> Any:
        from gazette.rpc.security import Security

        given = {field: kwargs.pop(f"{group}_{name.replace('-', '_')}") for name, field, _ in flags}
        try:
            if "password" in given:
                given["password"] = _password(given["user"], given["password"])
            security = Security(**given)
            # A bad file stops the command now, not at its first connection.
            security.client_ssl()
            security.server_ssl()
        except InvalidInput as error:
            raise InvalidInput(f"--{group}.*: {error}") from None
        return command(*args, **kwargs, **{f"{group}_security": security})

    decorated: Any = secured
    for name, _, summary in reversed(flags):
        metavar = name.rpartition("-")[2].upper()
        decorated = flag(f"--{group}.{name}", metavar=metavar, help=summary)(decorated)
    return cast(F, decorated)
