import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk

HEADER = "2027-01-06 10:00:01,123 INFO [main] gateway worker pool scheduler on the primary node reports that"


@pytest.mark.parametrize(
    ("line", "template"),
    [
        ("Wed Jun  4 15:16:01 UTC sshd[19939]: bye", "<*> sshd[<*>]: bye"),
        ("took 17 ms for 3.5 MB.", "took <*> for <*>."),
        ("from 10.0.0.1:80, fe80::1 and db.example.org via qq.com:443", "from <*> and <*> via <*>"),
        ("read /etc/hosts and C:\\Temp\\a and src/main.py on I/O", "read <*> and C:<*> and <*> on I/O"),
        ("mail ann@example.org id deadbeef", "mail <*> id <*>"),
        (
            'user=alfred name="bo" state=paused job=failed msg="no route"',
            'user=<*> name="<*>" state=paused job=failed msg="no route"',
        ),
        ("java.io.IOException may follow", "java.io.IOException may follow"),
        ("用户123登录失败", "用户<*>登录失败"),
        ("\t a   b \r", "a b"),
    ],
)
def test_variable_fields_are_masked(line, template):
    logs = nk.cluster_logs([line])
    assert logs.templates == [template]
    assert logs.examples == [line]


@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize(
    ("endings", "cluster_count"),
    [
        (["job 17", "job 2"], 1),
        (["peer 10.0.0.1", "peer host.example.com"], 1),
        (["file /var/a.txt", "file /home/b"], 1),
        (["login user=ann", "login user=alfred"], 1),
        (["the job started", "the job failed"], 2),
        (["the job status=started", "the job status=failed"], 2),
        (["the link is up", "the link is down"], 2),
        (["the job was paused", "the job was resumed", "the job was cancelled", "the job was evicted"], 4),
    ],
)
def test_values_share_a_cluster_and_status_words_do_not(header, endings, cluster_count):
    assert len(nk.cluster_logs([f"{header} {ending}" for ending in endings]).templates) == cluster_count


def test_a_word_with_many_values_is_masked_and_templates_are_sorted_by_frequency():
    lines = ["disk full", *(f"Invalid user {name} from 10.0.0.1" for name in ("ann", "bob", "eve", "bob")), None]
    logs = nk.cluster_logs(lines)
    assert logs.templates == ["Invalid user <*> from <*>", "disk full", ""]
    assert logs.labels.tolist() == [1, 0, 0, 0, 0, 2]
    assert logs.leaders.tolist() == [1, 0, 5]
    assert logs.to_arrow()["template"].to_pylist() == [logs.templates[label] for label in logs.labels]


def test_a_custom_mask_extends_the_built_in_masks():
    lines = ["hello Zoë", "hello Bob"]
    assert len(nk.cluster_logs(lines).templates) == 2
    assert nk.cluster_logs(lines, mask=r"\p{Lu}\pL+").templates == ["hello <*>"]


@given(st.lists(st.binary(max_size=12) | st.text('a1 ="/.:中', max_size=12).map(str.encode), max_size=200))
def test_arbitrary_bytes_are_clustered_and_equal_lines_share_a_cluster(lines):
    logs = nk.cluster_logs(lines + lines)
    assert logs.labels[: len(lines)].tolist() == logs.labels[len(lines) :].tolist()
    assert logs.sizes.tolist() == sorted(logs.sizes, reverse=True)
    assert logs.examples == [lines[row].decode(errors="replace") for row in logs.leaders]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["a"], {"mask": "("}, "not a regular expression"),
        (["a"], {"mask": "x*"}, "matches an empty text"),
        (["a"], {"shingle": "chars:3"}, "takes no shingle"),
        ([{1}], {}, "Row 0 is not a line"),
    ],
)
def test_invalid_input_raises(lines, options, message):
    with pytest.raises(nk.NearkinError, match=message):
        nk.cluster_logs(lines, **options)
