"""The commands of `gazctl topics`, each in the file of its name.

`listing.py` has both `list` and `describe`.
"""

import click

from gazette.cli.gazctl.topic.delete import delete_topic
from gazette.cli.gazctl.topic.listing import describe_topic, list_topics
from gazette.cli.gazctl.topic.read import read_topic


@click.group(commands=[delete_topic, describe_topic, list_topics, read_topic])
def topics() -> None:
    """Work with topics by name.

    \b
    gazctl topics list
    gazctl topics read clicks --block
    """
