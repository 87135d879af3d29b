from html.parser import HTMLParser

HOSTILE = "<script>$\\x$</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


def test_the_report_is_self_contained_and_keeps_text_as_text(cli, folder, linear_model):
    linear_model("model.onnx", [[3, 4]], feature_names=[HOSTILE, "b"], output_names=[HOSTILE])
    (folder / "rows.csv").write_text(f"id,{HOSTILE},b\nfar,0,0\n{HOSTILE},1,2\nbad,{HOSTILE},2\n")
    words = f"run model.onnx rows.csv --std {HOSTILE}=1 --std b=1 --above 12 --budget --report report.html"
    assert cli(words).code == 3
    page = Page(folder / "report.html")
    assert "script" not in page.tags
    assert len(page.links) == 4
    assert all(link.startswith("data:image/png") for link in page.links)
    assert page.texts.index(HOSTILE) < page.texts.index("far")
    assert any(f"{HOSTILE!r} is not a number" in text for text in page.texts)


def test_a_classifier_and_a_table_with_no_good_row_get_reports(cli, folder, linear_model):
    linear_model("model.onnx", [[1, 0], [0, 1]], then="Softmax", feature_names=["a", "b"])
    assert cli("run model.onnx rows.csv --std a=1 --tol 0.01 --report report.html").code == 0
    assert "p_1" in Page(folder / "report.html").texts
    (folder / "rows.csv").write_text("a,b\nx,1\n")
    assert cli("run model.onnx rows.csv --std a=1 --budget --report report.html").code == 3
    assert "Rows that need attention" in Page(folder / "report.html").texts
