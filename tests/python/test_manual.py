from examples import run_examples


def test_the_examples_run(address):
    assert run_examples(address, of_pytorch=False) >= 5
