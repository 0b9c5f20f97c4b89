import pytest

from loaders import native


@pytest.fixture(scope="session")
def each_instruction_set():
    """Iterate over it to run the loop's body on each one that this CPU has."""
    usual = native.instructions(), native.decodes_jpeg

    class Each:
        def __iter__(self):
            try:
                for name in native.kernel.instruction_sets():
                    native.kernel.use(name)
                    native.decodes_jpeg = True
                    yield name
            finally:
                native.kernel.use(usual[0])
                native.decodes_jpeg = usual[1]

    return Each()
