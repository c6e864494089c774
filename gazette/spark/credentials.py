"""Where each Spark process finds its certificates and secrets.

Spark prints options in plans, logs and its UI, and pickles readers into tasks. So an option only
names a file or an environment variable, which is read where and when a connection opens.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

from gazette.errors import InvalidInput
from gazette.rpc.security import Security

# In the order of the fields below.
CREDENTIAL_OPTIONS = (
    "trustedCaFile",
    "certFile",
    "certKeyFile",
    "authTokenFile",
    "authTokenEnv",
    "authKeysFile",
    "authKeysEnv",
)


@dataclass(frozen=True)
class Credentials:
    trusted_ca_file: str | None = None
    cert_file: str | None = None
    cert_key_file: str | None = None
    token_file: str | None = None
    token_env: str | None = None
    keys_file: str | None = None
    keys_env: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> "Credentials":
        credentials = cls(*(given.get(name.lower()) for name in CREDENTIAL_OPTIONS))
        if sum(map(bool, astuple(credentials)[3:])) > 1:
            raise InvalidInput(f"give only one of the options {', '.join(CREDENTIAL_OPTIONS[3:])}")
        return credentials

    def security(self) -> Security:
        return Security(
            ca_file=self.trusted_ca_file,
            cert_file=self.cert_file,
            cert_key_file=self.cert_key_file,
            auth_token=_secret("authToken", self.token_file, self.token_env),
            auth_keys=_secret("authKeys", self.keys_file, self.keys_env),
        )


def _secret(option: str, file: str | None, variable: str | None) -> str | None:
    """No error repeats a value that may be the secret itself, given by mistake."""
    if file is not None:
        option += "File"
        try:
            secret = Path(file).read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise InvalidInput(
                f"cannot read the file that the option {option!r} names: {error.strerror}; "
                "the driver and every executor need it"
            ) from None
    elif variable is not None:
        option += "Env"
        if variable not in os.environ:
            name = variable if re.fullmatch(r"[A-Z0-9_]+", variable) else "that it names"
            raise InvalidInput(
                f"option {option!r}: the environment variable {name} is not set; "
                "the driver and every executor need it"
            )
        secret = os.environ[variable]
    else:
        return None
    if not secret.strip():
        raise InvalidInput(f"the secret that the option {option!r} names is empty")
    return secret.strip()
