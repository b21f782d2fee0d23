"""Writing a file whole or not at all."""

from tracebuilder.runtime.files import replacing, write_atomically


def test_two_writers_at_once_each_publish_their_whole_text(tmp_path):
    path = tmp_path / "saved.txt"

    with replacing(path) as slower:
        slower.write(b"begun, ")
        write_atomically(path, "quick")
        assert path.read_text() == "quick"
        slower.write(b"and ended")

    assert path.read_text() == "begun, and ended"
    assert [*tmp_path.iterdir()] == [path]
