"""gazctl journals append"""

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.cli.gazctl.terminal import progress


@click.command("append")
@options.selector("The journals to choose from.")
@click.option("-i", "--input", "path", default="-", metavar="FILE", help="The input; - for stdin.")
@options.choice(
    "-f",
    "--framing",
    among=["none", "lines", "fixed"],
    help="How the input divides into records. With none, it is one atomic append.",
)
@options.choice(
    "-m",
    "--mapping",
    among=["random", "modulo", "rendezvous", "direct"],
    help="How a record finds its journal. All but random read a key before each record.",
)
@click.option("--base64", "in_base64", is_flag=True, help="The key lines are in base64.")
@broker_options
def append_to_journals(
    broker: BrokerConnection, selector: str, path: str, framing: str, mapping: str, in_base64: bool
) -> None:
    """Append a file or a pipe to journals.

    It checks nothing, unlike `gazctl topics load`. A topic with a key needs the modulo mapping.
    With direct, the key is a journal's name.

    \b
    gazctl journals append -l name=shop/orders -i orders.ndjson
    jq -rc '.user, .' clicks.ndjson | gazctl journals append -l topic=clicks -f lines -m modulo
    """
    from gazette.cli.gazctl.journal.sources import JournalInput

    if framing == "none" and mapping != "random":
        raise click.UsageError(f"--mapping {mapping} needs --framing lines or fixed")
    if in_base64 and (framing != "lines" or mapping == "random"):
        raise click.UsageError("--base64 needs --framing lines, and a --mapping that reads keys")
    with (
        click.open_file(path, "rb") as file,
        JournalInput(broker, selector) as journals,
        progress("Appending", in_bytes=True, wanted=not file.isatty()) as advance,
    ):
        journals.warn_of_mapping(mapping)
        if framing == "none":
            journals.append_whole(file, advance)
        else:
            name = "<stdin>" if path == "-" else path
            journals.append_records(file, name, framing, mapping, in_base64, advance)
