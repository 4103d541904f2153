"""From entries to LLVM bitcode that suits every CPU and platform. This is Numba's part."""

from collections.abc import Mapping, Sequence

from llvmlite import binding as llvm
from numba.core import codegen, types
from numba.core.compiler_lock import global_compiler_lock

from fastnms.cpu.boundary.lifecycle import Entry
from fastnms.cpu.lang.control import c_function
from fastnms.cpu.lang.functions import Unlinked, dispatcher_of, innermost_error


def bitcode(entries: Mapping[str, Entry]) -> bytes:
    """One module with these entries, and one copy of each kernel that they call.

    The function that Python calls has its entry's name after "entry.".
    """
    with global_compiler_lock, innermost_error():
        return _link([_compile(name, entry) for name, entry in entries.items()]).as_bitcode()


def _compile(name: str, entry: Entry) -> Unlinked:
    dispatcher, takes = dispatcher_of(entry), (types.int64, types.int64)
    dispatcher.compile(takes)
    compiled = dispatcher.overloads[takes]
    library = Unlinked(compiled.target_context.codegen(), name)
    module = library.create_ir_module(name)
    c_function(compiled.target_context, module, f"entry.{name}", compiled)
    library.add_ir_module(module)
    library.add_linking_library(compiled.library)
    return library


def _link(entries: Sequence[codegen.CodeLibrary]) -> llvm.ModuleRef:
    libraries = list(entries)
    for library in libraries:  # the list grows meanwhile
        if isinstance(library, Unlinked):
            libraries += [
                new for new in dict.fromkeys(library._linking_libraries) if new not in libraries
            ]
    whole = llvm.parse_assembly("")
    # Numba's own functions come last, since LLVM drops those that nothing calls yet.
    for library in sorted(libraries, key=lambda library: not isinstance(library, Unlinked)):
        is_ours = isinstance(library, Unlinked)
        whole.link_in(
            library._final_module if is_ours else library._get_module_for_linking(), preserve=True
        )
    return whole
