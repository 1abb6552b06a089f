# Make the active project fit for mpibridge, changing only what does not fit yet.
# Arguments: the MPI library, its mpiexec, juliacall's version, and the packages that are needed.
import Pkg
import TOML

library, mpiexec, juliacall, packages... = ARGS
source = realpath(@__DIR__)
project() = TOML.parsefile(Base.active_project())
dependencies(toml) = collect(keys(get(toml, "deps", Dict())))

function manifest()
    path = Base.project_file_manifest_path(Base.active_project())
    return path === nothing ? Dict() : TOML.parsefile(path)
end

entry(name) = first(get(get(manifest(), "deps", Dict()), name, [Dict()]))

"Whether the manifest is missing, or was written for another Julia, project or MPIBridge.jl."
function is_stale()
    julia = VersionNumber(get(manifest(), "julia_version", "0"))
    ours, recorded = TOML.parsefile(joinpath(source, "Project.toml")), entry("MPIBridge")
    return Base.thisminor(julia) != Base.thisminor(VERSION) ||
           any(isempty ∘ entry, dependencies(project())) ||
           !issetequal(get(recorded, "deps", []), dependencies(ours)) ||
           get(recorded, "extensions", nothing) != ours["extensions"]
end

recorded = abspath(dirname(Base.active_project()), get(entry("MPIBridge"), "path", ""))
if is_stale() || !isdir(recorded) || realpath(recorded) != source
    Pkg.develop(path=source)
end
if get(entry("PythonCall"), "version", "") != juliacall || "PythonCall" ∉ dependencies(project())
    Pkg.add(name="PythonCall", version=juliacall)
end
absent = setdiff(packages, dependencies(project()))
isempty(absent) || Pkg.add(absent)
# Pkg.instantiate asks for a registry even when it has nothing to do, and a site may have none.
Pkg.Operations.is_instantiated(Pkg.Types.EnvCache()) || Pkg.instantiate()

using MPIPreferences
abi = Base.with_logger(() -> MPIPreferences.identify_abi(library), Base.NullLogger())
# A site may know the library by a bare name, and its other preferences have to stay.
function is_chosen(library)
    MPIPreferences.binary == "system" || return false
    handle = MPIPreferences.System.libmpi_handle
    return handle != C_NULL && samefile(Libc.Libdl.dlpath(handle), library)
end
if !is_chosen(library) || MPIPreferences.abi != abi
    MPIPreferences.use_system_binary(; library_names=[library], mpiexec)
end
