# The tests that need only Julia's standard library, and so no set-up: julia julia/test/standalone.jl
using Test

const ROOT = dirname(dirname(@__DIR__))

module Parts
foreach(name -> include("../src/$name.jl"), ("memory", "calls", "npy"))
end

has_error(code) = code isa Expr && (code.head in (:error, :incomplete) || any(has_error, code.args))

typed(a, b::Vector; c::Vector=[0], d=0) = (a, b, c, d)

function write_npy(path, descr, fortran_order, shape, values)
    header = "{'descr': '$descr', 'fortran_order': $fortran_order, 'shape': $shape, }\n"
    open(io -> write(io, b"\x93NUMPY\x01\x00", htol(UInt16(length(header))), header, values), path, "w")
    return path
end

@testset "MPIBridge without its dependencies" begin
    @testset "every file parses" begin
        @test has_error(Meta.parseall("f(x) = (1,\nend"))
        for top in ("julia", "scripts", "tests"), (folder, _, names) in walkdir(joinpath(ROOT, top))
            for path in joinpath.(folder, filter(endswith(".jl"), names))
                @test (path, has_error(Meta.parseall(read(path, String); filename=path))) == (path, false)
            end
        end
    end

    @testset "a borrowed view is the same memory, and goes back with its strides" begin
        memory = collect(1.0:24.0)
        GC.@preserve memory begin
            array = Parts.borrow(7, "float64", -1, Int(pointer(memory)), 4, 6)
            part = Parts.reorder(Parts.slice(array, 1, 2, 2, 5, -1, 3), 1, 0)
            @test part == [22 24; 18 20; 14 16]
            part[1, 1] = 0
            @test memory[22] == 0
            @test Parts.exported(part) === (array, 21, (3, 2), (-4, 2))
            @test Parts.loans() == [7]
        end
    end

    @testset "only the arguments that a method needs become native" begin
        wrapped, native = (Parts.prepare(typed, 2, x, x, x, x, "c", "d") for x in (1:2, [1, 2]))
        @test !Parts.has_method(wrapped)
        @test Parts.must_be_native(wrapped, native) == (1, 2)
        @test Parts.perform(Parts.prepare("Base.round", 1, 1.26, 1, "digits")) == 1.3
    end

    @testset "a .npy file keeps its indices" begin
        a, path = reshape(collect(Int16, 1:27), 3, 3, 3), joinpath(mktempdir(), "a.npy")
        for (descr, stored) in (("<i2", htol.(a)), (">i2", hton.(a))), is_fortran in (true, false)
            values = is_fortran ? stored : permutedims(stored, (3, 2, 1))
            write_npy(path, descr, is_fortran ? "True" : "False", size(a), values)
            for ranges in Iterators.product(ntuple(_ -> (1:3, 2:3, 4:3), 3)...)
                @test Parts.read_npy(path, size(a), ranges) == a[ranges...]
            end
        end
        @test_throws "has the size (3, 3, 3)" Parts.read_npy(path, (9, 3), (1:9, 1:3))
        @test_throws "cut off" Parts.read_npy(write_npy(path, "<f8", "False", (9,), 1.0), (9,), (1:1,))
        @test_throws "no type" Parts.read_npy(write_npy(path, "<U2", "False", (1,), 1.0), (1,), (1:1,))
    end
end
