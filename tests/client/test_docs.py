from tests.support.docs_examples import run_examples


def test_the_examples_in_the_manual_run():
    run_examples("docs/client.md")
