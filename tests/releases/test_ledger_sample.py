"""Lines of a ledger of version 1, as they were written."""

import msgspec

from gazette.ingest.ledger import Entry, unfinished

REQUEST = b'[1,"0c1f","77aa",0,1798705040,2,193279133944890,2242879655376447120,"1",true]'
LOAD = b'[1,"fa14","26-f0b7",0,1798705046,600,193279133944894,2242879655376447136,"3",true,true]'
RECEIPT = b'[1,"fa14.done","26-f0b7",0,1798705046,0,193279133944894,2242879655376447136,"0",true]'


def test_a_load_is_unfinished_until_its_receipt():
    request, load, receipt = (msgspec.json.decode(x, type=Entry) for x in (REQUEST, LOAD, RECEIPT))

    assert (load.records, load.partitions, load.producer) == (600, "3", 193279133944894)
    assert unfinished([request, load]) == [load]
    assert unfinished([request, load, receipt]) == []
