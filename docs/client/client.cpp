// A small client of `octa-rt worker`. It needs C++17, and a header holds all that is particular to each system.
//
//   c++ -std=c++17 client.cpp -o client
//   ./client OUTPUT_FOLDER octa-rt worker
//
// It "acquires" repeated B-scans into a memory-mapped file, sends a bad job and then a good one, and shows the replies.

#include <cmath>
#include <complex>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef _WIN32
#include "windows.hpp"
#else
#include "posix.hpp"
#endif

namespace {

using Field = std::complex<float>;
constexpr int kBScans = 64, kRepeats = 4, kALines = 64, kDepth = 48;

// Stands in for the scanner, in the order (y, repeat, x, z). Tissue keeps its speckle from repeat to repeat, and the
// blood in one vessel along x does not. Each A-line has noise, and a phase of its own from the sample's motion.
void acquire(Field* fields) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  const auto speckle = [&] { return Field{normal(random), normal(random)}; };
  std::vector<Field> tissue(kALines * kDepth);
  for (int y = 0; y < kBScans; ++y) {
    for (Field& field : tissue) field = speckle();
    for (int repeat = 0; repeat < kRepeats; ++repeat)
      for (int x = 0; x < kALines; ++x) {
        const Field motion = std::polar(1.0f, normal(random));
        for (int z = 0; z < kDepth; ++z) {
          const Field echo = std::hypot(z - 20, y - 32) < 3.5 ? speckle() : tissue[x * kDepth + z];
          *fields++ = motion * echo + 0.1f * speckle();
        }
      }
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
    std::cout << "progress " << field(line, "stage") << ' ' << field(line, "overall") << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: client OUTPUT_FOLDER octa-rt worker [OPTIONS]");
  const Words words = arguments(argc, argv);
  Process worker(Words(words.begin() + 2, words.end()));
  if (const std::string line = worker.read_line(); field(line, "type") != "ready")
    throw std::runtime_error(field(line, "message"));

  const std::string refusal = run_job(worker, R"({"type": "job", "id": 1, "input": "no such scan.tif"})");
  std::cout << field(refusal, "type") << ": " << field(refusal, "message") << '\n';

  const auto name = "octa-scan-" + std::to_string(std::random_device()()) + ".bin";
  const MappedFile scan(std::filesystem::temp_directory_path() / name, sizeof(Field) * kBScans * kRepeats * kALines * kDepth);
  acquire(static_cast<Field*>(scan.data));
  std::string shape = std::to_string(kBScans);
  for (const int length : {kRepeats, kALines, kDepth}) shape += ", " + std::to_string(length);
  const std::string reply = run_job(
      worker, R"({"type": "job", "id": 2, "spacing_um": [1.5, 1.5, 1.5], "axes": "yrxz", "array": {"path": )" +
                  json_string(scan.path) + R"(, "dtype": "complex64", "shape": [)" + shape + R"(]}, "output": )" +
                  json_string(words[1]) + "}");
  if (field(reply, "type") != "result") throw std::runtime_error(field(reply, "message"));
  std::cout << "result: " << field(reply, "n_segments") << " segments, " << field(reply, "total_length_um") << " um\n";
  return worker.finish();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
