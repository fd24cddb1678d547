! Ebbtide's coordination API for Fortran. ebbtide.h explains each call.
!
! Compile this file with the program, since compilers cannot read each other's modules:
!     gfortran $(pkg-config --variable=fortran ebbtide) app.f90 $(pkg-config --libs ebbtide)
!
! Every argument of ebbtide_prepare, and every `status`, may be left out.
module ebbtide
    use, intrinsic :: iso_c_binding, only: c_char, c_int, c_int64_t, c_null_char
    implicit none
    private
    public :: ebbtide_prepare, ebbtide_complete, ebbtide_inform
    public :: ebbtide_check, ebbtide_wait, ebbtide_release, ebbtide_drain

    integer, parameter, public :: EBBTIDE_OK = 0, EBBTIDE_BAD_ARGUMENT = 1
    integer, parameter, public :: EBBTIDE_OUT_OF_ORDER = 2, EBBTIDE_TOO_DEEP = 3, EBBTIDE_NOT_LANDED = 4
    integer, parameter, public :: EBBTIDE_WRITE = 1, EBBTIDE_READ = 2, EBBTIDE_NO_PREEMPT = 4
    integer, parameter, public :: EBBTIDE_UNBROKEN = EBBTIDE_NO_PREEMPT

    interface
        integer(c_int) function c_prepare(bytes, files, rounds, targets) bind(c, name="ebbtide_prepare")
            import :: c_char, c_int, c_int64_t
            integer(c_int64_t), value :: bytes
            integer(c_int), value :: files, rounds
            character(kind=c_char), intent(in) :: targets(*)
        end function
        integer(c_int) function c_complete() bind(c, name="ebbtide_complete")
            import :: c_int
        end function
        integer(c_int) function c_inform(flags) bind(c, name="ebbtide_inform")
            import :: c_int
            integer(c_int), value :: flags
        end function
        integer(c_int) function c_check(authorised) bind(c, name="ebbtide_check")
            import :: c_int
            integer(c_int), intent(inout) :: authorised
        end function
        integer(c_int) function c_wait() bind(c, name="ebbtide_wait")
            import :: c_int
        end function
        integer(c_int) function c_release() bind(c, name="ebbtide_release")
            import :: c_int
        end function
        integer(c_int) function c_drain() bind(c, name="ebbtide_drain")
            import :: c_int
        end function
    end interface

contains

    subroutine ebbtide_prepare(bytes, files, rounds, targets, status)
        integer(c_int64_t), intent(in), optional :: bytes
        integer, intent(in), optional :: files, rounds
        character(*), intent(in), optional :: targets
        integer, intent(out), optional :: status
        integer(c_int64_t) :: c_bytes
        integer(c_int) :: c_files, c_rounds, code
        character(:, kind=c_char), allocatable :: c_targets
        c_bytes = 0
        c_files = 0
        c_rounds = 0
        c_targets = c_null_char
        if (present(bytes)) c_bytes = bytes
        if (present(files)) c_files = int(files, c_int)
        if (present(rounds)) c_rounds = int(rounds, c_int)
        if (present(targets)) c_targets = trim(targets)//c_null_char
        code = c_prepare(c_bytes, c_files, c_rounds, c_targets)
        if (present(status)) status = code
    end subroutine

    subroutine ebbtide_complete(status)
        integer, intent(out), optional :: status
        integer(c_int) :: code
        code = c_complete()
        if (present(status)) status = code
    end subroutine

    subroutine ebbtide_inform(flags, status)
        integer, intent(in) :: flags
        integer, intent(out), optional :: status
        integer(c_int) :: code
        code = c_inform(int(flags, c_int))
        if (present(status)) status = code
    end subroutine

    ! After an error `authorised` is true, so that a loop which waits for it ends.
    subroutine ebbtide_check(authorised, status)
        logical, intent(out) :: authorised
        integer, intent(out), optional :: status
        integer(c_int) :: answer, code
        answer = 1
        code = c_check(answer)
        authorised = answer /= 0
        if (present(status)) status = code
    end subroutine

    subroutine ebbtide_wait(status)
        integer, intent(out), optional :: status
        integer(c_int) :: code
        code = c_wait()
        if (present(status)) status = code
    end subroutine

    subroutine ebbtide_release(status)
        integer, intent(out), optional :: status
        integer(c_int) :: code
        code = c_release()
        if (present(status)) status = code
    end subroutine

    subroutine ebbtide_drain(status)
        integer, intent(out), optional :: status
        integer(c_int) :: code
        code = c_drain()
        if (present(status)) status = code
    end subroutine

end module
