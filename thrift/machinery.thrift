/** What Machinery offers beyond the Automaton, on the same port. */

include "base.thrift"
include "state_processing.thrift"

/** What an undeclared error means for the caller. */
enum ErrorClass {
    /** The request is wrong. Nothing changed, and repeating it gets the same answer. */
    REFUSED = 1
    /** Nothing changed. Retry. */
    UNAVAILABLE = 2
    /** The request may or may not have taken effect. */
    OUTCOME_UNKNOWN = 3
    /** The processor or the server has a fault. */
    BROKEN = 4
}

/** The body of a TApplicationException as the server writes it. */
struct ApplicationError {
    1: optional string message
    2: optional i32 type
    100: optional ErrorClass error_class
}

struct StartManyResult {
    /** In the order of the arguments. */
    1: required list<base.ID> ids
}

struct Description {
    1: required base.ID id
    /** 0 while the history is empty. */
    2: required base.EventID last_event
    3: required state_processing.Label label
    /** Unix milliseconds of the latest step that changed the machine. */
    4: required i64 changed_at_ms
    /** Unix milliseconds at which the timer is due. */
    5: optional i64 timer_ms
    /** Set exactly if the machine is failed. */
    6: optional string failure
}

service Machinery extends state_processing.Automaton {
    /** Starts one machine for each argument: all of them, or none. */
    StartManyResult startMany (1: required list<binary> arguments)

    /** Describes any machine, failed or not, without asking its processor. */
    Description describe (1: state_processing.Reference ref)
        throws (1: state_processing.MachineNotFound ex1)

    /**
     * Like `call`, but a failed machine answers too, provided that the call adds no event.
     * With `wait_ms`, the call is held back until the machine has ended or failed, or that long.
     */
    state_processing.CallResponse consult (
        1: state_processing.Reference ref,
        2: state_processing.Call c,
        3: i32 wait_ms = 0
    ) throws (1: state_processing.MachineNotFound ex1, 2: state_processing.MachineFailed ex2)
}
