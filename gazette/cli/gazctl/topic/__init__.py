"""The commands of `gazctl topics`, each in the file of its name.

`listing.py` has both `list` and `describe`, and `load.py` has `forget` too.
"""

import click

from gazette.cli.gazctl.connection import GazctlGroup
from gazette.cli.gazctl.topic.ddl.command import print_ddl
from gazette.cli.gazctl.topic.delete import delete_topic
from gazette.cli.gazctl.topic.listing import describe_topic, list_topics
from gazette.cli.gazctl.topic.load import forget_topic, load_topic
from gazette.cli.gazctl.topic.read import read_topic


@click.group(
    cls=GazctlGroup,
    commands=[
        delete_topic,
        describe_topic,
        forget_topic,
        list_topics,
        load_topic,
        print_ddl,
        read_topic,
    ],
)
def topics() -> None:
    """Work with topics by name.

    \b
    gazctl topics list
    gazctl topics load clicks.csv --topic clicks
    gazctl topics read clicks --block
    """
