// A small client of `octa-rt worker`. It needs C++17, and system.hpp holds all that is particular to POSIX.
//
//   c++ -std=c++17 client.cpp -o client
//   ./client OUTPUT_FOLDER octa-rt worker
//
// It "acquires" a scan into a memory-mapped file, sends a bad job and then a good one, and shows the replies.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "system.hpp"

namespace {

constexpr int kDepth = 48, kBScans = 64, kALines = 64;

// Stands in for the scanner: one vessel along x in dim tissue, with speckle. The order is (z, y, x).
void acquire(std::uint16_t* voxels) {
  std::mt19937 random(1);
  std::gamma_distribution<double> speckle(6.0, 1.0 / 6.0);
  for (int z = 0; z < kDepth; ++z)
    for (int y = 0; y < kBScans; ++y)
      for (int x = 0; x < kALines; ++x) {
        const bool vessel = std::hypot(z - 20, y - 32) < 3.5;
        *voxels++ = static_cast<std::uint16_t>((vessel ? 4000 : 400) * speckle(random));
      }
}

// These two keep the example free of dependencies. In a product, use your JSON library.
std::string json_string(const std::filesystem::path& path) {
  std::string text = "\"";
  for (const unsigned char letter : path.u8string()) {
    char escaped[8];
    std::snprintf(escaped, sizeof escaped, letter < 32 || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
    text += escaped;
  }
  return text + '"';
}

std::string field(const std::string& line, const std::string& key) {
  auto start = line.find('"' + key + "\": ");
  if (start == std::string::npos) return "";
  start += key.size() + 4;
  const bool is_text = line[start] == '"';
  start += is_text;
  auto end = start;
  while (end < line.size() && (is_text ? line[end] != '"' : line[end] != ',' && line[end] != '}'))
    end += line[end] == '\\' ? 2 : 1;
  return line.substr(start, end - start);
}

// Sends a job and returns its last message, which is a result or an error.
std::string run_job(Process& worker, const std::string& job) {
  worker.write_line(job);
  while (true) {
    const std::string line = worker.read_line();
    if (field(line, "type") != "progress") return line;
    std::cout << "progress " << field(line, "stage") << ' ' << field(line, "fraction") << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: client OUTPUT_FOLDER octa-rt worker [OPTIONS]");
  const std::filesystem::path output = argv[1];
  Process worker(std::vector<std::string>(argv + 2, argv + argc));
  if (const std::string line = worker.read_line(); field(line, "type") != "ready")
    throw std::runtime_error(field(line, "message"));

  const std::string refusal = run_job(worker, R"({"type": "job", "id": 1, "input": "no such scan.tif"})");
  std::cout << field(refusal, "type") << ": " << field(refusal, "message") << '\n';

  const auto name = "octa-scan-" + std::to_string(std::random_device()()) + ".bin";
  const MappedFile scan(std::filesystem::temp_directory_path() / name, sizeof(std::uint16_t) * kDepth * kBScans * kALines);
  acquire(static_cast<std::uint16_t*>(scan.data));
  const std::string shape = std::to_string(kDepth) + ", " + std::to_string(kBScans) + ", " + std::to_string(kALines);
  const std::string reply = run_job(
      worker, R"({"type": "job", "id": 2, "spacing_um": [1.5, 1.5, 1.5], "axes": "zyx", "array": {"path": )" +
                  json_string(scan.path) + R"(, "dtype": "uint16", "shape": [)" + shape + R"(]}, "output": )" +
                  json_string(output) + "}");
  if (field(reply, "type") != "result") throw std::runtime_error(field(reply, "message"));
  std::cout << "result: " << field(reply, "n_segments") << " segments, " << field(reply, "total_length_um") << " um\n";
  return worker.finish();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
