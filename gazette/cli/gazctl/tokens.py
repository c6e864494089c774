"""gazctl token"""

import click

from gazette.cli.common import flag
from gazette.cli.gazctl import options

_CAPABILITIES = ["list", "apply", "read", "append", "replicate"]


@click.command("token")
@click.option(
    "-c",
    "--capability",
    "capabilities",
    type=click.Choice(_CAPABILITIES, case_sensitive=False),
    multiple=True,
    required=True,
    help="What the holder may do. Repeat it for several.",
)
@options.selector("The journals or shards that it is good for. By default all.", required=False)
@click.option(
    "--ttl", type=options.duration, default="1h", show_default=True, help="How long it lasts."
)
@click.option("--consumer", is_flag=True, help="Sign with the consumers' keys, not the brokers'.")
@flag("--broker.auth-keys", metavar="KEYS", help="The brokers' keys; the first signs.")
@flag("--consumer.auth-keys", metavar="KEYS", help="The consumers' keys; the first signs.")
def mint_token(
    capabilities: tuple[str, ...],
    selector: str,
    ttl: float,
    consumer: bool,
    broker_auth_keys: str | None,
    consumer_auth_keys: str | None,
) -> None:
    """Print a signed token, for someone who should not hold the keys.

    Only a change of keys revokes a token, so keep its life short.

    \b
    gazctl token -c list -c read -l name:prefix=clicks/ --ttl 7d
    gazctl token --consumer -c list -c read
    """
    from gazette.protocol.selectors import parse_selector, rewrite_prefix
    from gazette.rpc.security import Security
    from gazette.rpc.tokens import Capability

    keys = consumer_auth_keys if consumer else broker_auth_keys
    if not keys:
        group = "consumer" if consumer else "broker"
        raise click.UsageError(f"give --{group}.auth-keys, or set {group.upper()}_AUTH_KEYS")
    if not ttl:
        raise click.UsageError("--ttl must be above zero")
    granted = Capability(sum({Capability[name.upper()] for name in capabilities}))
    # Only a listing knows `prefix=`. In a token, `prefix!=` would otherwise exclude nothing.
    scope = parse_selector(selector) if consumer else rewrite_prefix(parse_selector(selector))
    click.echo(Security(auth_keys=keys).sign(granted, scope, seconds=ttl))
