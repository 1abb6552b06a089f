# Without this, every rank of every job would compile for many seconds at its first plan.

@setup_workload begin
    # If a rank has started this compilation, MPI must not take the compiler for that rank.
    for name in collect(keys(ENV))
        occursin(r"^(PMI_|PMIX_(?!MCA)|OMPI_COMM_WORLD_|OMPI_MCA_(ess|orte)|SLURM_)", name) && delete!(ENV, name)
    end
    @compile_workload begin
        redirect_stdout(devnull) do  # UCX warns there of variables that MPI.jl has set.
            MPI.Init()
            Libc.flush_cstdio()
        end
        attach()
        self = handle_of(MPI.COMM_SELF)
        for (shape, grid) in (((4, 4), (1,)), ((4, 4, 4), (1,)), ((4, 4, 4), (1, 1)))
            topo = reversed_grid_of(self, grid)
            pen = layout(grid_of(self, grid), shape, ntuple(i -> i - 1, length(grid)), (), -1)
            for dtype in ("float32", "float64", "complex64", "complex128")
                kinds = "fft,"^(length(shape) - 1) * (ELTYPES[dtype] <: Real ? "rfft" : "fft")
                p = plan(topo, shape, kinds, dtype, "estimate", -1)
                u, uh = zeros(ComplexF64, shape), zeros(ComplexF64, shape)
                GC.@preserve u uh for forward in (true, false)
                    execute(p, forward, Int(pointer(u)), Int(pointer(uh)))
                end
                GC.@preserve u begin
                    v = distribute(pen, borrow(0, dtype, -1, Int(pointer(u)), shape...), false)
                    describe(perform(prepare("identity", 1, unpermuted(v))))
                    communicator_in(p)
                end
            end
        end
    end
    foreach(empty!, (LOANS, DERIVED_GRIDS, GRID_SOURCES, UNPERMUTED))
end
