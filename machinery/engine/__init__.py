"""Runs machines: it loads one, asks its processor, commits and answers. It knows nothing of jobs.

automaton      the operations that callers use: start, call, repair, history
engine         puts the stepper and the committer together
stepper        owns the request queue, the cache and the open batch, and hands batches over
slow_steps     decides for the stepper those steps that wait for a claim or for the processor
committer      stores each batch, and then answers its requests
states         the states of a cached machine, and the one table of their transitions
timers, relay  turn due timers and stored messages into requests
mailbox        carries out one machine's messages for the relay, and `children` its starts
waiters        the callers who wait for a machine's next event or its end
"""
