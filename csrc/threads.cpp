#include "threads.h"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <system_error>
#include <thread>

namespace openvmr::threads {
namespace {

class Team {
 public:
  void run(int size, Task task, void* context) {
    const std::unique_lock turn(in_use_, std::try_to_lock);
    if (!turn) return task(context, 0, 1);
    try {
      for (; hired_ < size; ++hired_) std::thread(&Team::work, this, hired_, job_.number).detach();
    } catch (const std::system_error&) {
      size = hired_;
    }
    {
      const std::lock_guard lock(posting_);
      job_ = {job_.number + 1, size, task, context};
    }
    posted_.notify_all();
    task(context, 0, size);
    meet(size);
  }

  void wait() { meet(job_.size); }

 private:
  struct Job {
    uint64_t number;
    int size;
    Task task;
    void* context;
  };

  std::mutex in_use_, posting_;
  std::condition_variable posted_;
  Job job_{};
  int hired_ = 1;
  std::atomic<int> arrived_{0};
  std::atomic<uint64_t> meetings_{0};

  void meet(int size) {
    const uint64_t meeting = meetings_;
    if (++arrived_ == size) arrived_ = 0, ++meetings_;
    while (meetings_ == meeting) std::this_thread::yield();
  }

  void work(int rank, uint64_t last_seen) {
    for (;;) {
      std::unique_lock lock(posting_);
      posted_.wait(lock, [&] { return job_.number != last_seen; });
      const Job job = job_;
      lock.unlock();
      last_seen = job.number;
      if (rank >= job.size) continue;
      job.task(job.context, rank, job.size);
      meet(job.size);
    }
  }
};

Team& team = *new Team;  // never destroyed, since its threads sleep on it until the process ends

}  // namespace

void run_team(int size, Task task, void* context) { team.run(size, task, context); }

void wait_for_team() { team.wait(); }

}  // namespace openvmr::threads
