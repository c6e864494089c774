import io

import pytest

from gazette.errors import Unavailable
from gazette.fragment import health
from gazette.fragment.stores import Stores


@pytest.mark.parametrize(
    ("check", "method", "result", "cause"),
    [
        (health.check_store, "put", None, "cannot be read"),
        (health.check_store, "open", io.BytesIO(b"other"), "other content"),
        (health.check_store, "list", [], "not listed"),
        (health.check_delete, "remove", None, "still there"),
    ],
)
def test_a_store_that_only_pretends_is_unhealthy(tmp_path, check, method, result, cause):
    store = Stores(tmp_path).get("file:///")
    setattr(store, method, lambda *arguments: result)

    with pytest.raises(Unavailable, match=cause):
        check(store)
