# A program of its own, so that the ThreadSanitizer build compiles no other test.
find_package(Threads REQUIRED)
tenon_test(thread_tests FOLDERS tests/threads LINK tenon::torch Threads::Threads)
