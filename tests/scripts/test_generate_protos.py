from scripts.generate_protos import ROOT, generate


def test_the_committed_code_is_what_make_protos_writes_and_refuses_no_library(tmp_path):
    generate(tmp_path)
    written = {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*.py*")}
    committed = ROOT.glob("gazette/protocol/*_pb2*.py*")
    assert written == {str(p.relative_to(ROOT)): p.read_text() for p in committed}
    for check in ("runtime_version", "GRPC_GENERATED_VERSION"):
        assert [
            name for name, code in written.items() if name.endswith(".py") and check in code
        ] == []
