# Layouts as pencils, and distributed arrays as `PencilArray`s.

"Run `f` without PencilArrays' warning about ranks that have no data."
quietly(f) = Base.CoreLogging.with_logger(f, Base.CoreLogging.NullLogger())

"""
The pencil of a layout. It is permuted, so that its first index is Python's axis 0. `order` lists
the axes from the slowest to the fastest in memory if Julia has chosen that, and is otherwise empty.

Along a dimension of the grid whose axis is -1, ranks hold copies. The pencil then lies on the
ranks that hold one copy between them. Collective.
"""
function layout(topo::MPITopology, shape::Dims, axes::Dims, order::Dims, gpu::Int)
    dims = Tuple(findall(>=(0), axes))
    split = isempty(dims) ? (1,) : map(d -> axes[d] + 1, dims)
    fastest_first = reverse(order) .+ 1
    permute = if isempty(order) && length(shape) > 1
        COrder{length(shape)}()
    else
        issorted(fastest_first) ? NoPermutation() : Permutation(fastest_first)
    end
    return quietly(() -> Pencil(storage(gpu), subgrid(topo, dims), shape, split; permute))
end

"The same pencil for blocks on another device, or else `pen` itself."
on_device(pen::Pencil, gpu::Int) = quietly(() -> similar(pen, storage(gpu)))

"A `PencilArray` over `block`, whose dimensions are in memory order."
function distribute(pen::Pencil, block::AbstractArray, stretches::Bool)
    return stretches ? stretchable(pen, block) : PencilArray(pen, block)
end

"A plan takes only arrays on the very pencil that it was made for."
const UNPERMUTED = IdDict{Pencil,Pencil}()

"""
    unpermuted(u::PencilArray)

The memory of `u` as a `PencilArray` that is not permuted, which is what PencilFFTs takes. For an
array from Python, its dimensions are Python's axes in reverse order: `v[k, j, i]` is `u[i, j, k]`.
In Python, `.T` turns a result back.

Arrays of one layout get the same pencil, so one plan serves them all. The first call for a layout
that splits several axes is collective, because it reverses the process grid.

    v = MPIBridge.unpermuted(u)
    plan = PencilFFTPlan(v, Transforms.RFFT())
    vh = plan * v
"""
function unpermuted(u::PencilArray)
    permutation(pencil(u)) == NoPermutation() && return u
    pen = get!(() -> unpermuted(pencil(u)), UNPERMUTED, pencil(u))
    block = parent(u)
    return block isa Stretchable ? stretchable(pen, parent(block)) : PencilArray(pen, block)
end

function unpermuted(pen::Pencil)
    in_memory = Tuple(permutation(pen))
    split = map(dim -> findfirst(==(dim), in_memory), decomposition(pen))
    order = Tuple(sortperm(collect(split)))  # PencilFFTs wants the split dimensions to rise.
    topo, dims = reordered(topology(pen), order), size_global(pen, MemoryOrder())
    rising = map(d -> split[d], order)
    return quietly(() -> Pencil(PencilArrays.typeof_array(pen), topo, dims, rising))
end

"Drop what is cached for a grid whose communicator Python has freed."
function forget(topo::MPITopology)
    source = source_of(get_comm(topo))
    is_alive(comm) = source_of(comm) !== source
    filter!(entry -> is_alive(get_comm(entry.first)), UNPERMUTED)
    filter!(entry -> is_alive(get_comm(entry.second)), DERIVED_GRIDS)
    foreach(comm -> delete!(GRID_SOURCES, comm), filter(!is_alive, collect(keys(GRID_SOURCES))))
end

"`u` in Python's terms. The fields are those of the class `PencilArrayInfo` there."
function describe_array(u::PencilArray)
    pen = pencil(u)
    in_memory = permutation(u) * ntuple(identity, ndims(u))
    topo, split = unreordered(topology(pen), decomposition(pen))
    return (
        exported(parent(u)), reverse(in_memory) .- 1, size_global(u), size(topo), split .- 1,
        handle_of(source_of(get_comm(topo))), pen, objectid(pen), ndims(pen),
    )
end
