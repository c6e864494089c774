import collections
import itertools

from examples.word_count import jobs
from examples.word_count.demo import report
from examples.word_count.demo.texts import stage_texts
from tests.support.vectors import shared_path


def count(spark, source, staged, ngram=1):
    stage_texts(source, staged)
    rows = jobs.read_words(spark, str(staged), ngram).groupBy("word").count().collect()
    return dict(rows)


def words_of(text):
    return ["".join(run).lower() for alpha, run in itertools.groupby(text, str.isalpha) if alpha]


def test_a_word_is_a_lower_cased_run_of_letters_in_any_file(spark, tmp_path):
    texts = {
        "_hidden/.dot, and [glob]*{a,b}:$x.txt": "\ufeffDon't x2y snake_case\r\n\r\nDON\r\n",
        "plain.gz": "Éa éA İstanbul ΟΔΟΣ 日本語 no-newline",
        "empty": "",
    }
    for name, text in texts.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(text.encode())

    found = count(spark, tmp_path / "in", tmp_path / "staged")

    assert found == collections.Counter(words_of(" ".join(texts.values())))
    assert (found["don"], found["éa"]) == (2, 2)


def test_alice_has_its_known_counts(spark, tmp_path):
    found = count(spark, shared_path("texts/alice.txt"), tmp_path / "staged")

    assert (found["the"], found["alice"]) == (1818, 403)


def test_ngrams_span_lines_and_splits_but_not_files(spark, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a").write_text("a b\n\nc d e f g\n" * 20)
    (tmp_path / "in" / "b").write_text("x y")
    spark.conf.set("spark.sql.files.maxPartitionBytes", 100)
    try:
        found = count(spark, tmp_path / "in", tmp_path / "staged", ngram=3)
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")

    letters = "abcdefg" * 20
    assert found == collections.Counter(" ".join(letters[i : i + 3]) for i in range(138))


def test_the_comparison_fails_for_each_way_of_being_wrong(spark):
    outputs = {
        "right": [1, 2, 3],
        "short": [1, 2],
        "long": [1, 2, 3, 4],
        "doubled": [1, 2, 2, 3],
        "lost": [1, 3],
        "swapped": [1, 1, 3],
        "shifted": [0, 2, 3],
        "absent": [],
    }
    words = ", ".join(f"('{word}')" for word in outputs for _ in range(3))
    counts = ", ".join(f"('{word}', {n})" for word, ns in outputs.items() for n in ns)
    compared = jobs.compare(
        spark.sql(f"values {words}").toDF("word"),
        spark.sql(f"values {counts}, ('invented', 1)").toDF("word", "count"),
    ).localCheckpoint()
    said = []

    assert report.verdict(compared, said.append) == 1

    assert said[0] == "MISMATCH: 8 of 9 counts differ from Spark's own."
    assert {line.split()[0].rstrip(":") for line in said[1:]} == {*outputs, "invented"} - {"right"}
    assert "  doubled: occurs 3 times, but was counted to 3 in 4 outputs" in said
    assert report.verdict(compared.where("word = 'right'"), said.append) == 0
