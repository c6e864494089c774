"""`make grammars`: the statements for engines that cannot run here, put to their parsers."""

import subprocess

import pytest

from examples.local.jars import can_run_jars, class_path
from tests.cli.gazctl.test_ddl import sales
from tests.support import ddl

__all__ = ["sales"]

sqlfluff = pytest.importorskip("sqlfluff", reason="`make grammars` installs the parsers")

TRINO = "435"  # The last that runs on Java 17.
PARSE_WITH_TRINO = """
public class Parse {
  public static void main(String[] files) throws Exception {
    for (String file : files) {
      String sql = java.nio.file.Files.readString(java.nio.file.Path.of(file));
      try {
        new io.trino.sql.parser.SqlParser().createStatement(sql);
      } catch (io.trino.sql.parser.ParsingException error) {
        System.out.println(file.substring(file.lastIndexOf('/') + 1));
      }
    }
  }
}
"""


def every_form(cluster, engine, *framings):
    forms = [f"sales-{each} --location s3://bucket/it's/sales" for each in framings]
    forms += [f"sales-json --parquet s3://bucket/t {more}" for more in ("", "--partition-by ''")]
    lines = (f"{form} --engine {engine} --schema lake".replace("it's", '"it\'s"') for form in forms)
    return [each for line in lines for each in ddl.statements(cluster.broker, line)]


def test_trinos_own_parser_takes_its_statements_and_athenas_views(cluster, sales, tmp_path):
    if not can_run_jars():
        pytest.skip("Trino's parser needs java and Maven's mvn")
    views = [each for each in every_form(cluster, "athena", "json") if "CREATE VIEW" in each]
    given = ["CREATE VIEW v AS SELECT `a`", *every_form(cluster, "trino", "json"), *views]
    for number, statement in enumerate(given):
        (tmp_path / str(number)).write_text(statement)
    (tmp_path / "Parse.java").write_text(PARSE_WITH_TRINO)
    jars = class_path(f"trino-parser-{TRINO}", f"io.trino:trino-parser:{TRINO}")

    command = ["java", "-cp", jars, "Parse.java", *map(str, range(len(given)))]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert [given[int(number)] for number in refused.stdout.split()] == given[:1]


def test_googles_own_parser_takes_bigquerys_statements(cluster, sales):
    from zetasql.api import Parser
    from zetasql.types import LanguageOptions

    parser = Parser(LanguageOptions.maximum_features())
    with pytest.raises(Exception, match="Syntax error"):
        parser.parse_statement("CREATE VIEW v AS SELECT 'it''s' 1")
    for statement in every_form(cluster, "bigquery", "json", "csv"):
        assert parser.parse_statement(statement)


def test_sqlfluffs_grammar_takes_snowflakes_statements(cluster, sales):
    linter = sqlfluff.core.Linter(
        config=sqlfluff.core.FluffConfig(overrides={"dialect": "snowflake", "templater": "raw"})
    )
    assert linter.parse_string("CREATE EXTERNAL TABLE t WITHIN").violations
    for statement in every_form(cluster, "snowflake", "json", "csv"):
        assert not linter.parse_string(statement).violations, statement
