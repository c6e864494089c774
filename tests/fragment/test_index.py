from gazette.fragment.index import GAP_IS_PERMANENT_AFTER, Index
from gazette.fragment.names import Fragment

NOW = 1_000_000


def local(begin, end):
    return Fragment("a/bc", begin, end)


def stored(begin, end, age=0):
    return Fragment("a/bc", begin, end, store="file:///", mod_time=NOW - age)


def test_a_local_fragment_stays_until_listed_ones_cover_it_together():
    index = Index()
    index.add_local(local(0, 10), "file")
    index.replace_persisted([stored(0, 6)])
    assert index.find(0, NOW) == (0, local(0, 10))
    assert index.file_of(local(0, 10)) == "file"

    index.replace_persisted([stored(0, 6), stored(5, 10)])
    assert index.local_count == 0
    assert index.find(5, NOW) == (5, stored(5, 10))


def test_a_read_jumps_only_gaps_that_no_upload_can_fill():
    old = stored(50, 60, age=GAP_IS_PERMANENT_AFTER + 1)
    index = Index()
    index.replace_persisted([stored(10, 20), stored(30, 40), old])
    index.add_local(local(70, 80), "file")

    assert index.find(0, NOW) == (10, stored(10, 20))
    assert index.find(20, NOW) == (20, None)
    assert index.find(40, NOW) == (50, old)
    assert index.find(60, NOW) == (60, None)
    assert index.find(80, NOW) == (80, None)


def test_a_read_skips_fragments_stored_before_a_time():
    index = Index()
    index.replace_persisted([stored(0, 10, age=100), stored(10, 20, age=10)])
    assert index.find(0, NOW, begin_mod_time=NOW - 50) == (10, stored(10, 20, age=10))
    assert index.find(0, NOW, begin_mod_time=NOW) == (20, None)


def test_local_fragment_that_was_pruned_before_any_listing_showed_it_is_dropped():
    index = Index()
    for begin in (0, 10):
        index.add_local(Fragment("a/journal", begin, begin + 10), "file")
    index.uploaded.add((0, 10))
    before_listing = set(index.uploaded)
    index.uploaded.add((10, 20))
    index.replace_persisted([], before_listing)
    assert [fragment.begin for fragment in index.fragments] == [10]


def test_a_clock_that_is_days_ahead_does_not_give_up_on_an_upload():
    ahead, index = NOW + 2 * 24 * 3600, Index()
    index.replace_persisted([stored(0, 10)])
    index.replace_persisted([stored(0, 10), stored(20, 30)])
    assert index.find(10, ahead) == (10, None)
    assert index.find(10, ahead + GAP_IS_PERMANENT_AFTER + 1) == (20, stored(20, 30))


def test_bytes_that_were_here_and_went_are_not_awaited():
    old, index = stored(20, 30, age=GAP_IS_PERMANENT_AFTER + 1), Index()
    index.replace_persisted([stored(0, 10)])
    index.replace_persisted([stored(0, 10), stored(10, 20), old])
    index.replace_persisted([stored(0, 10), old])
    assert index.find(10, NOW) == (20, old)


def test_promised_bytes_are_awaited_until_they_come_or_pruning_passes_them():
    for later in ([stored(5, 10), stored(10, 20)], [stored(20, 30)]):
        index = Index()
        index.expect(5, 10)
        index.replace_persisted([stored(10, 20)])
        assert (index.find(0, NOW), index.unstored_from) == ((0, None), 5)
        index.replace_persisted(later)
        assert (index.find(0, NOW), index.unstored_from) == ((later[0].begin, later[0]), None)


def test_promised_bytes_are_still_awaited_once_the_bytes_before_them_are_pruned():
    for owed_from in (0, 5):
        index = Index()
        index.replace_persisted([stored(0, 5)])
        index.expect(owed_from, 10)
        index.replace_persisted([stored(0, 5), stored(10, 20)])
        index.replace_persisted([stored(10, 20)])
        assert (index.find(5, NOW), index.unstored_from) == ((5, None), 5)

        index.replace_persisted([stored(5, 10), stored(10, 20)])
        assert (index.find(0, NOW), index.unstored_from) == ((5, stored(5, 10)), None)


def test_a_local_fragment_is_read_from_a_file_that_holds_all_of_it():
    for order in ([20, 10], [10, 20]):
        index = Index()
        for end in order:
            index.add_local(local(0, end), f"a file of {end} bytes")
        for _ in range(2):
            assert index.find(5, NOW) == (5, local(0, 20))
            assert index.file_of(local(0, 20)) == "a file of 20 bytes"
            index.replace_persisted([])
